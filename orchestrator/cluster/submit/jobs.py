"""A client of the Ray Jobs API whose failures say what to do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from orchestrator.cluster import compat
from orchestrator.cluster.variables import variables
from orchestrator.errors import UserError

__all__ = ["JobDetails", "Jobs"]

PROBE_SECONDS = 10


class Jobs:
    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise UserError(
                f"--address is {address}. Give the Ray dashboard's URL, such as http://HEAD:8265."
            )
        self.address = address.rstrip("/")
        for logger in ("ray", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(logger).setLevel(logging.ERROR)
        with self._call():
            # Ray's client has no time limit of its own.
            requests.get(f"{self.address}/api/version", timeout=PROBE_SECONDS)
            self._client = JobSubmissionClient(self.address)

    def submit(
        self, name: str, entrypoint: str, folder: Path, metadata: dict[str, str], environment: dict[str, str]
    ) -> None:
        with self._call():
            self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=name,
                runtime_env={"working_dir": str(folder), "env_vars": environment},
                metadata=metadata,
            )

    def details(self, name: str) -> JobDetails:
        with self._call():
            try:
                return self._client.get_job_info(name)
            except RuntimeError as error:
                if "404" not in str(error):
                    raise
                known = [
                    job.submission_id for job in self._client.list_jobs() if "sweep" in (job.metadata or {})
                ]
                others = f"Its sweeps are {', '.join(map(str, known))}." if known else "It has no sweeps."
                raise UserError(f"{self.address} has no job '{name}'. {others}") from None

    def log(self, name: str) -> str:
        with self._call():
            return self._client.get_job_logs(name)

    def stop(self, name: str) -> None:
        with self._call():
            self._client.stop_job(name)

    def download(self, job: JobDetails, name: str, target: Path) -> None:
        """Fetches a file from the log folder of the job's node, the one place that the API can read."""
        query = {"node_id": job.driver_node_id, "filename": name, "lines": "-1"}
        url, token = f"{self.address}/api/v0/logs/file", compat.auth_headers()
        with self._call(), requests.get(url, query, headers=token, stream=True, timeout=60) as answer:
            answer.raise_for_status()
            with target.open("wb") as file:
                file.writelines(answer.iter_content(2**20))

    @contextmanager
    def _call(self) -> Iterator[None]:
        # Either variable would override the address that the user gave.
        with variables(RAY_API_SERVER_ADDRESS=self.address, RAY_ADDRESS=self.address):
            try:
                yield
            except AuthenticationError:
                raise UserError(
                    f"{self.address} needs its token. Set RAY_AUTH_TOKEN, or RAY_AUTH_TOKEN_PATH to a "
                    "file that has it. For a cluster without one, set RAY_AUTH_MODE=disabled."
                ) from None
            except (ConnectionError, requests.ConnectionError, requests.Timeout):
                raise UserError(
                    f"Cannot reach Ray at {self.address}. Check that the cluster is up, and that this is its "
                    "dashboard's port (8265) or a tunnel to it."
                ) from None
            except (RuntimeError, requests.RequestException) as error:
                raise UserError(f"Ray at {self.address} refused: {str(error).strip()[-500:]}") from None
