"""A file of ours that is cut short or missing is named, and the next run makes just that part again."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from data_pipeline.atomic import write_atomically
from orchestrator import load_results, load_sweep
from orchestrator.packages import PACKAGES, ROOT

pytestmark = pytest.mark.usefixtures("own_folders")


@pytest.fixture
def swept(pinsweep, monkeypatch, tmp_path):
    monkeypatch.setenv("PINSWEEP_CACHE", str(tmp_path / "cache"))
    config = {"name": "s", "data": {"source": "synthetic"}, "variants": {"a": {}}, "seeds": [1, 2]}
    Path("c.yaml").write_text(yaml.safe_dump(config | {"defaults": {"train": {"epochs": 3, "batches": 2}}}))
    assert pinsweep("sweep", "c.yaml", "--in-process")[0] == 0
    return load_sweep("runs/s")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_damaged_trial_is_named_and_trained_again_alone(swept, pinsweep):
    expected, trial = load_results("runs/s").val_mrr, swept.trials[0]
    for name, harm, reader in [
        ("ranks.safetensors", cut, ["report", "runs/s"]),
        ("weights.safetensors", Path.unlink, ["recommend", "runs/s", "--user", "1", "--seed", "1"]),
        ("record.json", cut, ["report", "runs/s"]),
        ("curve.jsonl", cut, None),
    ]:
        harm(trial.folder / name)
        if reader:
            status, _, said = pinsweep(*reader)
            assert status == 2 and f"{trial.folder / name} is missing or damaged" in said
        status, shown, _ = pinsweep("sweep", "c.yaml", "--in-process")
        assert status == 0 and f"{name} was missing or damaged" in shown and "Training 1 trial in" in shown
        assert load_results("runs/s").val_mrr.equals(expected)


def test_any_other_damage_costs_no_training(swept, pinsweep):
    names = "sweep.json", "data/*.safetensors", "data/*/train/*", "results.parquet"
    harmed = [next(swept.folder.glob(name)) for name in names] + [
        next(Path("cache").glob("prepared/*/val/*"))
    ]
    for path in harmed:
        cut(path)
    status, shown, _ = pinsweep("sweep", "c.yaml", "--in-process")
    assert status == 0 and "already done" in shown and all(str(path) in shown for path in harmed[:3])
    assert len(load_results("runs/s")) == 2
    for damaged in False, True:
        status, _, said = pinsweep("recommend", "runs/s", "--user", "1", "--refit")
        assert status == 0 and ("is damaged, and is made again" in said) == damaged
        cut(next(Path("runs/s/refits").iterdir()))


def test_two_writers_of_one_file_leave_one_of_their_contents():
    contents = [bytes([number]) * 200_000 for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_atomically(Path("out/file"), content), contents * 20))
    assert Path("out/file").read_bytes() in contents and len(list(Path("out").iterdir())) == 1


def test_a_model_is_served_where_neither_the_install_nor_the_home_can_be_written(swept, tmp_path):
    """A file in the place of each folder stops even root."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, f"install/{package}", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path for path in Path("install").rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    Path("home").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG", "NUMBA"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path / "install")}
    code = "import orchestrator.commands.app as app; print(app.__file__); app.main()"
    command = [sys.executable, "-c", code, "recommend", "runs/s", "--user", "1"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "install" in done.stdout and "For user 1" in done.stdout, done.stderr
