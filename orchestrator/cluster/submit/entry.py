"""What a submitted job runs on the cluster: the sweep, and then an archive of it for the client to fetch."""

import json
import os
import sys
import tarfile
from pathlib import Path

from rich.console import Console

from orchestrator.cluster import compat
from orchestrator.cluster.capacity import allocate, machines
from orchestrator.cluster.job_folder import leave_ray_job_folder
from orchestrator.cluster.session import connect
from orchestrator.cluster.submit.bundle import CONFIG, KEY, NAMED_DATA, unseal
from orchestrator.cluster.submit.client import ACCEPTED, PACKED, REQUEST, archive_name
from orchestrator.commands.app import exit_on_error
from orchestrator.config.resolving import check_sweep
from orchestrator.results import PLAN, Sweep, held_out_file
from orchestrator.sweep.driver import execute, failures


def run(job: str) -> int:
    request = json.loads(Path(REQUEST).read_bytes())
    os.environ.update(unseal(request["sealed"], os.environ.pop(KEY)))
    config = check_sweep(Path(CONFIG).absolute(), (), request["only"])
    if Path(NAMED_DATA).exists():
        os.environ["PINSWEEP_DATA"] = str(Path(NAMED_DATA).absolute())
    leave_ray_job_folder()
    with connect(config):
        allocate(config.resources, machines(private=False), 1)
        print(ACCEPTED, flush=True)
        sweep = execute(config, request["output"], request["only"], Console(), summary=False)
        _pack(sweep, Path(compat.logs_folder(), archive_name(job)))
    print(PACKED, flush=True)
    return 1 if failures(sweep, request["only"]) else 0


def _pack(sweep: Sweep, archive: Path) -> None:
    trials = {trial.folder for trial in sweep.trials + sweep.candidates if trial.folder.exists()}
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in (sweep.folder / PLAN, sweep.data, held_out_file(sweep.folder, sweep.manifest), *trials):
            tar.add(path, path.relative_to(sweep.folder))


if __name__ == "__main__":
    with exit_on_error():
        try:
            sys.exit(run(sys.argv[1]))
        except KeyboardInterrupt:
            sys.exit("Stopped. Submit the same config again to resume.")
