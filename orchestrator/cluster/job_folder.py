"""Keeps the results of a Ray job."""

import os
from pathlib import Path


def leave_ray_job_folder() -> None:
    """Ray deletes a job's working folder with the job, so results and MLflow's file go to ~/pinsweep."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "working_dir_files" in Path.cwd().parts:
        lasting = Path.home() / "pinsweep"
        lasting.mkdir(exist_ok=True)
        os.chdir(lasting)
