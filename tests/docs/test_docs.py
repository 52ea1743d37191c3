"""The commands, code and configs that the docs show, run in miniature on made-up data."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml

from orchestrator import run_sweep
from orchestrator.cluster.session import private_ray
from orchestrator.commands.app import app, main
from orchestrator.config import load_config
from orchestrator.training.trainer import Trainer

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = ["train.epochs=1", "train.batches=2", "seeds=[1,2]", "resources.concurrent=1"]
SET_TINY = [word for option in TINY for word in ("--set", option)]


def blocks(language, pages=PAGES):
    return [
        text for page in pages for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


def commands(pages=PAGES):
    lines = (
        "".join(blocks("sh", pages))
        .replace("\\\n", "")
        .replace("python -m orchestrator.sweep", "pinsweep sweep")
    )
    return [
        shlex.split(line, comments=True)[1:] for line in lines.splitlines() if line.startswith("pinsweep ")
    ]


def write_data(folder):
    """One log as a MovieLens release and under each name that the docs use."""
    rng, items = np.random.default_rng(0), [*range(1, 39), 260, 1196]
    events = [
        (user, item, 4, 10**9 + at)
        for user in range(1, 41)
        for at, item in enumerate(rng.permutation(items)[:12])
    ]
    movies = [
        (item, f"Film {item % 7} (199{item % 3})", ["Comedy", "Animation|Drama"][item % 2]) for item in items
    ]
    (folder / "ml-1m").mkdir()
    for rows, header, names in [
        (events, "userId,movieId,rating,timestamp\n", ["ml-1m/ratings.dat", "ratings.csv", "orders.csv"]),
        (movies, "movieId,title,genres\n", ["ml-1m/movies.dat", "movies.csv", "products.csv"]),
    ]:
        text = "".join(",".join(map(str, row)) + "\n" for row in rows)
        for name in names:
            (folder / name).write_text(text.replace(",", "::") if name.endswith(".dat") else header + text)
    (folder / "new.csv").write_text(blocks("text", [ROOT / "docs/recommending.md"])[0])
    shutil.copy(ROOT / "configs/demo.yaml", folder / "my.yaml")
    shutil.copytree(ROOT / "configs", folder / "configs")


def test_the_commands_and_the_code_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"PINSWEEP_DATA": str(tmp_path), "PINSWEEP_CACHE": str(tmp_path / "cache")}
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    for name in "MLFLOW_TRACKING_URI", "RAY_ADDRESS":
        monkeypatch.delenv(name, raising=False)
    write_data(tmp_path)
    # Servers and clusters have tests of their own, and the studies of results.md are run below.
    pages = [page for page in PAGES if page.stem not in ("clusters", "results", "performance")]
    wanted = [
        ["sweep", "vnrw"],
        ["sweep", "best"],
        ["prepare", "demo", "--output", "prepared"],
        *commands(pages),
    ]
    with private_ray():
        for command in (command for command in wanted if command[0] != "ui"):
            with pytest.raises(SystemExit) as exit:
                main(command + SET_TINY * (command[0] == "sweep"))
            assert exit.value.code == 0, command
        for code in blocks("python"):
            if "dgl" not in code or sys.version_info < (3, 12):
                exec(code, {})
        plugged_in = run_sweep(ROOT / "docs/examples/plugins.yaml", quiet=True)
    assert plugged_in.query("variant == 'mine'").val_hit_at_10.min() > 0.15  # chance is 0.04
    assert Path("runs/best/export/items.parquet").exists()


@pytest.mark.parametrize("command", commands(), ids=" ".join)
def test_a_command_has_the_options_that_are_shown(command):
    typer.main.get_command(app).commands[command[0]].make_context(command[0], command[1:])


@pytest.mark.parametrize(
    "text", [text for text in blocks("yaml") if "\nvariants:" in text], ids=lambda text: text[6:12]
)
def test_a_config_is_valid(text, monkeypatch):
    monkeypatch.chdir(ROOT / "docs/examples")
    document = yaml.safe_load(text)
    document["data"] = {
        key: "synthetic" if key == "source" else value
        for key, value in document["data"].items()
        if key in ("source", "filters", "split", "repeats")
    }
    assert load_config(document).name == document["name"]


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_variant_of_a_shipped_study_trains(path, planted):
    if path.stem == "dgl":
        pytest.importorskip("dgl")
    for settings in load_config(path, TINY).variants.values():
        assert Trainer(settings, planted, [1]).train_epoch()[-1].metrics["val_mrr"] > 0


def test_the_examples_are_shown_as_they_are():
    page = (ROOT / "docs/extending.md").read_text()
    assert all(path.read_text() in page for path in (ROOT / "docs/examples").glob("*.*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
