import shutil
from pathlib import Path

import pytest

from data_pipeline.load import load
from data_pipeline.prepare import prepare
from orchestrator.commands.app import main
from orchestrator.config import load_config
from orchestrator.config.template import STUDY

ORDERS = "Customer ID;StockCode;InvoiceDate\n" + "".join(
    f"17850;{min(n, 3)};1{n}/01/2020\n" for n in (1, 2, 3, 4)
)
ORDERS += ";1;20/01/2020\n"
PRODUCTS = 'StockCode,Name,1e3,"size: #1",url\n1,Red mug,5,S,http://a\n2,Blue mug,7,M,http://b\n'


@pytest.fixture
def pinsweep(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with two tables. Returns its exit status and all that it printed."""
    folder = tmp_path / "my shop"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("orders.csv").write_text(ORDERS)
    Path("products.csv").write_text(PRODUCTS)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_init_writes_a_config_that_works_and_moves_with_its_data(pinsweep, tmp_path):
    status, said = pinsweep("init", "orders.csv", "--items", "products.csv")
    assert status == 0
    assert "Dropped 2 of 5 rows: 1 (no user), 1 (repeat)" in said
    assert "pinsweep sweep orders.yaml" in said
    moved = shutil.copytree(Path.cwd(), tmp_path / "moved")
    config = load_config(moved / "orders.yaml")
    assert config.data.source == str(moved / "orders.csv")
    assert (config.data.columns.user, config.data.columns.time) == ("Customer ID", "InvoiceDate")
    assert [feature.name for feature in load(prepare(config.data)).item_features] == [
        "1e3",
        "Name",
        "size: #1",
    ]
    assert config.variants == load_config(STUDY).variants


def test_the_suggested_table_needs_only_uncommenting(pinsweep):
    assert "To use products.csv too" in pinsweep("init", "orders.csv")[1]
    path = Path("orders.yaml")
    path.write_text(path.read_text().replace("# items:", "items:"))
    status, said = pinsweep("prepare", "orders.yaml", "--output", "out", "--set", "data.repeats=keep")
    assert status == 0
    assert "'Name' (text)" in said
    assert len(load("out").train) == 2


def test_init_says_how_to_settle_what_is_unclear(pinsweep):
    Path("orders.csv").write_text("user,item\n1,1\n1,2\n1,3\n")
    status, said = pinsweep("init", "orders.csv")
    assert (status, Path("orders.yaml").exists()) == (2, False)
    assert "--set data.columns.time=" in said
    settings = ["--set", "data.columns.time=false", "--set", "data.filters.min_user_events=2"]
    assert pinsweep("init", "orders.csv", *settings, "--output", "configs/first.yaml")[0] == 0
    data = load_config("configs/first.yaml").data
    assert (data.columns.time, data.filters.min_user_events) == (False, 2)
    assert load(prepare(data)).n_items == 3


def test_init_replaces_nothing_unasked(pinsweep):
    Path("orders.yaml").write_text("mine")
    assert pinsweep("init", "orders.csv")[0] == 2
    assert pinsweep("init", "orders.csv", "--output", "orders.csv", "--force")[0] == 2
    assert (Path("orders.yaml").read_text(), Path("orders.csv").read_text()) == ("mine", ORDERS)
    assert pinsweep("init", "orders.csv", "--force")[0] == 0
    assert load_config("orders.yaml").name == "orders"


def test_prepare_refuses_a_missing_file_without_a_traceback(pinsweep):
    status, said = pinsweep("prepare", "demo", "--set", "data.source=order.csv")
    assert status == 2
    assert "Did you mean 'orders.csv'?" in said
    assert "Traceback" not in said
