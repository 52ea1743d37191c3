import shutil
from pathlib import Path

import pytest

from data_pipeline.load import load, load_labels
from data_pipeline.ownership import SET_ASIDE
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


def held_out(config):
    folder = prepare(load_config(config).data)
    return sorted(load_labels(folder).items[item] for item in load(folder).test.item)


def test_init_sets_baskets_and_drops_returns(pinsweep):
    rows = ["A,a,1,1", "B,b,2,2", "C,c,3,1", "C,d,4,0.5", "D,e,5,-1"]
    Path("shop.csv").write_text("user,OrderNo,item,time,Qty.\n" + "".join(f"1,{row}\n" for row in rows))
    status, said = pinsweep("init", "shop.csv")
    assert (status, held_out("shop.yaml")) == (0, ["c", "d"])
    assert 'sets data.columns.basket to "OrderNo"' in said
    assert "'Qty.' is negative in 1 rows, which look like returns" in said
    assert "ties: auto" in Path("shop.yaml").read_text()
    assert pinsweep("init", "shop.csv", "--force", "--set", "data.filters.keep={}")[0] == 0
    assert held_out("shop.yaml") == ["e"]


def test_init_joins_date_and_hour_and_drops_dislikes(pinsweep):
    rows = ["d,23,-1", "c,14,1", "b,9,1", "a,0,1"]
    Path("log.csv").write_text("user,date,item,hour,rating\n" + "".join(f"1,2024-05-06,{r}\n" for r in rows))
    status, said = pinsweep("init", "log.csv")
    assert (status, held_out("log.yaml")) == (0, ["c"])
    assert "time is 'date' + 'hour'" in said
    assert "runs from 2024-05-06 00:00:00 to 2024-05-06 14:00:00 UTC" in said
    assert "1 (filter on rating)" in said


def test_init_uses_a_ready_split(pinsweep):
    Path("sets").mkdir()
    for name, items in {"train": "ab", "valid": "c", "test": "de"}.items():
        Path(f"sets/{name}.csv").write_text("user,item\n" + "".join(f"1,{item}\n" for item in items))
    status, said = pinsweep("init", "sets")
    assert (status, held_out("sets.yaml")) == (0, ["d", "e"])
    assert "already split" in said
    assert not load_config("sets.yaml").data.split.ordered


def test_init_does_not_call_unread_features_used(pinsweep):
    Path("people.csv").write_text("Customer ID,age\n17850,30\n")
    said = pinsweep("init", "orders.csv", "--users", "people.csv")[1]
    assert "User features: none. Not used, as no variant's model reads them: 'age'." in said


def test_init_replaces_nothing_unasked(pinsweep):
    Path("orders.yaml").write_text("mine")
    assert pinsweep("init", "orders.csv")[0] == 2
    assert pinsweep("init", "orders.csv", "--output", "orders.csv", "--force")[0] == 2
    assert (Path("orders.yaml").read_text(), Path("orders.csv").read_text()) == ("mine", ORDERS)
    assert pinsweep("init", "orders.csv", "--force")[0] == 0
    assert load_config("orders.yaml").name == "orders"
    assert [path.read_text() for path in Path(SET_ASIDE).rglob("orders.yaml")] == ["mine"]


def test_prepare_refuses_a_missing_file_without_a_traceback(pinsweep):
    status, said = pinsweep("prepare", "demo", "--set", "data.source=order.csv")
    assert status == 2
    assert "Did you mean 'orders.csv'?" in said
    assert "Traceback" not in said
