"""We replace or delete only what we wrote, and the user has not changed since."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from data_pipeline.ownership import LEDGER, SET_ASIDE
from orchestrator import load_sweep
from tests.verdicts.logs import baskets

pytestmark = pytest.mark.usefixtures("own_folders")

CONFIG = {
    "name": "s",
    "data": {"source": "log.csv"},
    "defaults": {"train": {"epochs": 1, "batches": 2}, "evaluate": {"k": [10]}},
    "variants": {"a": {"model": {"hidden": {"grid": [4, 8]}}}, "b": {"evaluate": {"protocol": "thesis"}}},
    "seeds": [1],
}
COMMANDS = {
    "sweep": "sweep c.yaml --in-process --output {}",
    "report": "report runs/s --output {}/paper.html",
    "prepare": "prepare c.yaml --output {}",
    "recommend": "recommend runs/s --all --output {}/top.csv",
    "export": "export runs/s --output {}",
    "init": "init log.csv --output {}/mine.yaml",
}
STORED = Path(__file__).parents[1] / "stored" / "format-1.zip"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def project(pinsweep):
    baskets(0, 30, 5, 1).drop(columns="invoice").to_csv("log.csv", index=False)
    Path("c.yaml").write_text(yaml.safe_dump(CONFIG))

    def run(command):
        status, shown, said = pinsweep(*command.split())
        return status, shown + said

    return run


@pytest.fixture
def swept(project):
    assert project("sweep c.yaml --in-process")[0] == 0
    return project


@pytest.mark.parametrize("command", COMMANDS)
def test_a_users_file_under_any_name_that_we_write_survives(command, swept):
    def run(folder):
        return swept(COMMANDS[command].format(folder))

    assert run("ours")[0] == 0 and run("ours")[0] == 0 and not Path("ours", SET_ASIDE).exists()
    names = [name for name in contents("ours") if "code" not in name.parts] + [Path(".lock")]
    # A refusal is quick, so each name is tried alone. Those that are in nobody's way are planted together.
    hidden = [name for name in names if name.parts[0] in ("trials", "data", LEDGER)]
    groups = [[name] for name in dict.fromkeys(names) if name not in hidden] + [hidden, names]
    for number, group in enumerate(groups):
        planted = {name: f"mine, at {name}".encode() for name in group}
        for name, content in planted.items():
            Path(f"theirs{number}", name).parent.mkdir(parents=True, exist_ok=True)
            Path(f"theirs{number}", name).write_bytes(content)
        status, said = run(f"theirs{number}")
        after = contents(f"theirs{number}")
        if status:
            assert status == 2 and after == planted and any(str(name) in said for name in group), said
            assert "--output" in said and "Training" not in said
        assert set(planted.values()) <= set(after.values())
        assert all(after[name] == content for name, content in planted.items() if name not in hidden)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("sweep", "config.yaml"),
        ("sweep", "report/table.tex"),
        ("report", "paper/table.md"),
        ("recommend", "top.csv"),
        ("export", "model/requirements.txt"),
        ("init", "mine.yaml"),
    ],
)
def test_a_file_of_ours_that_the_user_has_edited_is_theirs(command, name, swept):
    assert swept(COMMANDS[command].format("out"))[0] == 0
    with Path("out", name).open("a") as file:
        file.write("# mine\n")
    before = contents("out")
    status, said = swept(COMMANDS[command].format("out"))
    assert (status, contents("out")) == (2, before) and f"{name} has been changed" in said


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("sweep", "trials/notes/running"),
        ("report", "paper/table-set.tex"),
        ("export", "model/Dockerfile"),
        ("prepare", "train/notes.txt"),
    ],
)
def test_a_users_file_among_ours_stays_when_ours_are_replaced(command, name, swept):
    assert swept(COMMANDS[command].format("out"))[0] == 0
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("mine")
    with Path("log.csv").open("a") as log:
        log.write("u1,i001,2025-01-01\n")
    assert swept(COMMANDS[command].format("out"))[0] == 0
    assert Path("out", name).read_text() == "mine"


def test_an_output_s_own_config_can_be_edited_and_run(swept):
    path = Path("runs/s/config.yaml")
    path.write_text(edited := path.read_text().replace("epochs: 1", "epochs: 2"))
    assert swept(f"sweep {path} --in-process --only b")[0] == 0
    assert path.read_text() == edited and load_sweep("runs/s").trials_of("b")[0].epochs == 2


def test_an_input_is_never_an_output(swept):
    Path("logs").mkdir()
    shutil.copy("log.csv", "logs")
    before = contents("logs") | contents("runs/s")
    for command in [
        "recommend runs/s --all --output log.csv",
        "recommend runs/s --all --output runs/s/results.csv",
        f"recommend runs/s --all --output {load_sweep('runs/s').data}/items.parquet",
        "sweep c.yaml --set data.source=./logs --output logs/run",
        "sweep c.yaml --set data.source=logs/*.csv --output logs",
        "sweep c.yaml --set data.source=logs/**/*.csv --output logs/deep/run",
        "prepare c.yaml --set data.source=./logs --output logs/prepared",
    ]:
        assert swept(command)[0] == 2, command
    assert contents("logs") | contents("runs/s") == before and len(pd.read_csv("log.csv")) == 150


def test_outputs_of_the_first_release_are_ours_and_what_cannot_be_verified_is_kept(project):
    shutil.unpack_archive(STORED, "old")
    Path("old/report").mkdir()
    earlier = {
        "old/report.html": "<!doctype html>\n<title>old · pinsweep</title>",
        "old/report/table.tex": "% Needs \\usepackage{booktabs}.\n% and a line that a user may have added",
        "top.csv": "user,rank,item,title,score\n",
    }
    for name, text in earlier.items():
        Path(name).write_text(text)
    for command in "report old", "recommend old --all --output top.csv":
        assert project(command)[0] == 0
    kept = contents(SET_ASIDE) | contents(f"old/{SET_ASIDE}")
    assert set(kept.values()) == {text.encode() for text in earlier.values()}
    status, said = project("sweep old/config.yaml --in-process --output old")
    assert status == 0 and "Every trial is already done" in said


def test_no_write_to_an_output_reaches_the_cache(swept):
    for file in load_sweep("runs/s").data.rglob("*.parquet"):
        with file.open("r+b") as opened:
            opened.truncate(0)
    status, said = swept("sweep c.yaml --in-process --output other")
    assert status == 0 and "Preparing" not in said


@pytest.mark.parametrize("odd", ["@anna", "+49 171", "=1+1", "-inf"])
def test_ids_stay_exact_and_never_run_as_a_formula(odd, project):
    Path("log.csv").write_text(Path("log.csv").read_text().replace("u1,", f"{odd},").replace("u2,", "-7,"))
    assert project("sweep c.yaml --in-process --only b")[0] == 0
    status, said = project("recommend runs/s --all --output top.csv")
    assert status == 2 and "top.parquet" in said and not Path("top.csv").exists()
    assert project("recommend runs/s --all --output top.parquet")[0] == 0
    assert set(pd.read_parquet("top.parquet").user) == set(pd.read_csv("log.csv").user)
    assert project("recommend runs/s --user=-7 --output top.csv")[0] == 0
    assert set(pd.read_csv("top.csv", dtype=str).user) == {"-7"}
