"""Keeps two machines from writing one remote output. Object stores have no locks, so this is a claim."""

import json
import socket
import time
import uuid
from pathlib import Path

from orchestrator.errors import UserError
from orchestrator.storage.bucket import Bucket

LEASE = "lease.json"
LEASE_SECONDS = 60.0


class Lease:
    def __init__(self, bucket: Bucket, folder: Path) -> None:
        self._bucket, self._folder = bucket, folder
        self._owner = f"{socket.gethostname()}:{folder.resolve()}"
        # Containers can share a host name and a path.
        self._token = uuid.uuid4().hex
        self._renewed = 0.0
        self.lost: UserError | None = None

    def take(self) -> None:
        """One in our own name is a killed sweep's, as we hold the local copy's lock."""
        if content := self._bucket.read(LEASE):
            try:
                lease = json.loads(content)
                owner, age = lease["owner"], time.time() - lease["time"]
                if lease.keys() - {"owner", "time", "token"}:
                    raise self._bucket.in_the_way(LEASE)
            except (ValueError, KeyError, TypeError):
                raise self._bucket.in_the_way(LEASE) from None
            if owner != self._owner and age < LEASE_SECONDS:
                raise UserError(
                    f"Another sweep ({owner}) is running on {self._bucket.url}. Choose another "
                    f"--output, or wait: a killed sweep's claim lapses after {LEASE_SECONDS:.0f} seconds."
                )
        self._write()

    def renew(self) -> None:
        """However long ago it lapsed, a lease that still has our token has had no other holder.

        One that is gone may have had: a sweep removes its lease when it ends.
        """
        if not self.lost:
            content = self._bucket.read(LEASE)
            # On a file system, a write that failed leaves it empty.
            if content == b"" or self._token.encode() in (content or b""):
                return self._write()
            self.lost = UserError(
                f"Stopped, as this sweep no longer holds {self._bucket.url}/{LEASE}: another one has taken "
                f"the output over, or the file was removed. The work so far is safe in {self._folder}. Once "
                "no other sweep runs there, run the same command again to merge the two and resume."
            )
        raise self.lost

    def hold(self) -> None:
        """To be called before each transfer. It goes by the wall clock, which runs on while we sleep."""
        if self.lost or abs(time.time() - self._renewed) > LEASE_SECONDS / 10:
            self.renew()

    def release(self) -> None:
        self.renew()
        self._bucket.delete(LEASE)

    def _write(self) -> None:
        now = time.time()
        lease = {"owner": self._owner, "time": now, "token": self._token}
        self._bucket.write(LEASE, json.dumps(lease).encode())
        self._renewed = now
