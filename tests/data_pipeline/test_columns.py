"""Columns and cells that are easily read as something they are not."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.errors import DataError, Unsettled
from data_pipeline.stages.pipeline import Sizes
from data_pipeline.summary import describe

WHOLE_AND_IN_PIECES = pytest.mark.parametrize("sizes", [None, Sizes(17, 2)], ids=["whole", "pieces"])
CODES = ["u1", "u2", "u3", "u4", "u5"]
NAMES = ["anna", "bob", "cleo", "dev", "eli"]


def items_of(result):
    return ["".join(sorted(item for _, item, _ in part)) for part in result.events.values()]


def log_of(users, marker, count):
    rows = [(user, n) for user in users for n in range(3)] + [(marker, n) for n in range(count)]
    return "user,item,time\n" + "".join(f"{user},{n},{n}\n" for user, n in rows)


def users_of(result):
    return {user for user, _, _ in result.events["train"]}


@WHOLE_AND_IN_PIECES
@pytest.mark.parametrize(
    ("users", "marker"), [*((CODES, each) for each in ("NULL", r"\N", "NA", "nan", "None")), (NAMES, r"\N")]
)
def test_plain_markers_are_missing_ids(write, prepared, users, marker, sizes):
    result = prepared(write(log_of(users, marker, 4) + f"{users[0]},{marker},9\n"), sizes)
    assert result.manifest["dropped"] == {"no item": 1, "no user": 4}
    assert (users_of(result), list(result.items)) == (set(users), ["0", "1", "2"])
    assert f"Read as no user: {marker!r} (data.missing_ids)." in describe(result.manifest)


@pytest.mark.parametrize(
    ("users", "id"), [(["AB", "CD", "EF", "GH", "JK"], "NA"), (NAMES, "nan"), (CODES, "0")]
)
def test_an_id_like_the_others_stays(write, prepared, users, id):
    assert users_of(prepared(write(log_of(users, id, 4)))) == {*users, id}


@pytest.mark.parametrize(
    ("users", "id", "count"), [(NAMES, "null", 3), (NAMES, "nan", 30), (list("12345"), "0", 30)]
)
def test_a_doubtful_marker_is_a_question(write, prepared, users, id, count):
    log = write(log_of(users, id, count))
    with pytest.raises(
        DataError, match=rf"user is '{id}' in {count} rows.*data.missing_ids.user to \['{id}'\]"
    ):
        prepared(log)
    as_yaml_reads_it = {"null": None, "0": 0}.get(id, id)
    assert users_of(prepared(log, missing_ids={"user": [as_yaml_reads_it]})) == set(users)
    assert users_of(prepared(log, missing_ids=[])) == {*users, id}


@pytest.mark.parametrize(
    ("header", "true", "false"),
    [
        ("played_at,time", "2024-01-0{} 10:00", "{}00"),
        ("watched_at,date", "2024-01-0{} 10:00", "199{}-01-01"),
        ("started,time", "170000000{}", "{}00"),
        ("updated_at,time", "2024-01-0{} 10:00", "{}00"),
    ],
)
def test_two_likely_times_are_a_question(write, prepared, header, true, false):
    rows = (f"1,{item},{true.format(n)},{false.format(4 - n)}\n" for n, item in enumerate("abc", 1))
    log, (right, wrong) = write(f"user,item,{header}\n" + "".join(rows)), header.split(",")
    with pytest.raises(DataError, match=rf"several likely time columns: '{wrong}'.*'{right}'.*columns.time"):
        prepared(log)
    assert items_of(prepared(log, columns={"time": right})) == ["a", "b", "c"]


def test_a_release_date_and_a_long_id_are_no_rival_times(write, prepared):
    rows = (f"1,{item},170000000{n},199{4 - n}-01-01,160000000{n}\n" for n, item in enumerate("abc"))
    assert items_of(prepared(write("user,item,ts,release_date,phone\n" + "".join(rows)))) == ["a", "b", "c"]


@pytest.mark.parametrize(("name", "cell"), [("hour", "{}"), ("time", "0{}:30"), ("Uhrzeit", "{}:30:00")])
def test_a_date_is_not_taken_without_its_hour(write, prepared, name, cell):
    rows = (f"1,{item},2024-03-06,{cell.format(9 - n)}\n" for n, item in enumerate("cba"))
    log = write(f"user,item,date,{name}\n" + "".join(rows))
    with pytest.raises(Unsettled, match=rf'data.columns.time to \["date", "{name}"\]'):
        prepared(log)
    assert items_of(prepared(log, columns={"time": ["date", name]})) == ["a", "b", "c"]


def test_all_files_use_the_same_columns(write, prepared):
    first = write("user_id,session_id,item,time\n1,s,a,1\n1,s,b,2\n", "a.csv")
    first.with_name("b.csv").write_text("Time,Item,SessionId\n3,c,s\n")
    with pytest.raises(DataError, match=r"'user_id' in .*a.csv, but 'SessionId' in .*b.csv.*columns.user"):
        prepared(first.parent)
    assert items_of(prepared(first.parent, columns={"user": "session_id"})) == ["a", "b", "c"]


def as_file(write, records, form):
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path := write("", "log.parquet"))
        return path
    if form == "csv":
        rows = [records[0], *(row.values() for row in records)]
        return write("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return write("\n".join(map(json.dumps, records)), "log.jsonl")


@WHOLE_AND_IN_PIECES
@pytest.mark.parametrize("time", [None, False], ids=["times", "no times"])
@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_a_list_of_items_is_a_basket(write, prepared, form, time, sizes):
    baskets = [["a"], ["b", "c"], [], ["c", "d"], ["d", "e", "f"]]
    records = [{"user": 1, "items": items, "time": n} for n, items in enumerate(baskets)]
    result = prepared(as_file(write, records, form), sizes, columns={"time": time}, repeats="keep")
    assert items_of(result) == ["abc", "cd", "def"]
    assert result.manifest["dropped"] == {"no item": 1}


def test_lists_as_numpy_and_json_write_them(write, prepared):
    log = """user\titem\ttime\n1\t[1 2]\t1\n1\t['a' "b'"]\t2\n1\t["\\u00e9", null, "x, y"]\t3\n"""
    assert items_of(prepared(write(log))) == ["12", "ab'", "x, yé"]


def test_a_fault_after_a_list_is_on_its_own_line(write, prepared):
    records = [{"user": 1, "item": [1, 2, 3], "time": 1}, {"user": 1, "item": 4, "time": None}]
    with pytest.raises(DataError, match="line 2: 'time' is empty"):
        prepared(as_file(write, records, "jsonl"))
    with pytest.raises(DataError, match=r"line 1: 'user' is .* a list.*data.columns"):
        prepared(as_file(write, [{"user": [1, 2], "item": 1, "time": 1}], "jsonl"))


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize("wrap", [lambda item: item, lambda item: [item]], ids=["object", "list"])
def test_an_object_is_addressed_by_a_path(write, prepared, form, wrap):
    records = [{"user": 1, "item": wrap({"id": id, "price": 2}), "time": n} for n, id in enumerate("abc")]
    log = as_file(write, records, form)
    with pytest.raises(DataError, match=r"holds objects.*data.columns.item: 'item.id', 'item.price'"):
        prepared(log)
    assert items_of(prepared(log, columns={"item": "item.id"})) == ["a", "b", "c"]


def test_an_object_in_text_is_no_id_but_brackets_may_be(write, prepared):
    log = "user\titem\ttime\n1\t[REC]\t1\n1\t{1F-2A}\t2\n1\t[1] b\t3\n"
    assert items_of(prepared(write(log))) == ["[REC]", "{1F-2A}", "[1] b"]
    with pytest.raises(DataError, match=r"line 5: 'item' is .*nested"):
        prepared(write(log + "1\t{'id': 3}\t4\n"))


def test_a_column_of_histories_is_not_passed_over(write, prepared):
    log = write(
        "user_id:token\titem_id_list:token_seq\titem_id:token\n1\t\ta\n1\ta\tb\n1\ta b\tc\n", "x.inter"
    )
    with pytest.raises(DataError, match=r"earlier items in 'item_id_list:token_seq'.*data.columns.ignore"):
        prepared(log, columns={"time": False})
    assert items_of(prepared(log, columns={"time": False, "ignore": ["item_id_list"]})) == ["a", "b", "c"]


@WHOLE_AND_IN_PIECES
@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_rows_are_kept_by_any_column(write, prepared, form, sizes):
    cells = [("a", 1, "buy"), ("b", -1, "buy"), ("c", 9, "Gift"), ("d", 10, "buy"), ("e", 2, "view")]
    cells += [("f", None, "buy"), ("g", 2, "buy"), ("h", 2, "buy")]
    records = [
        {"user": 1, "item": item, "time": n, "Quantity": count, "event": event, "paid": item != "h"}
        for n, (item, count, event) in enumerate(cells)
    ]
    keep = {"quantity": {"min": 1, "max": 9}, "event": ["buy", "gift"], "paid": True}
    result = prepared(as_file(write, records, form), sizes, filters={"keep": keep})
    assert items_of(result) == ["a", "c", "g"]
    assert result.manifest["dropped"] == {"filter on quantity": 3, "filter on event": 1, "filter on paid": 1}
    with pytest.raises(DataError, match=r"data.filters.keep names 'evnt'.*Did you mean 'event'"):
        prepared(as_file(write, records, form), filters={"keep": {"evnt": "buy"}})


def test_the_summary_warns_of_the_files_order_and_reads_earlier_manifests(write, prepared):
    manifest = prepared(write("user,item,time\n1,a,5\n1,b,5\n1,c,7\n"), ties="file").manifest
    columns, span, sizes, warning = describe(manifest)
    assert columns == "Columns: user is 'user', item is 'item', time is 'time'."
    assert span == "The log's times run from 5 to 7. They are not dates."
    assert warning.startswith("50% of events") and "`ties: together`" in warning
    for key in "span", "time_format", "left_out", "missing_ids", "cuts", "baskets":
        del manifest[key]
    assert describe(manifest) == [columns, sizes, warning]
    assert describe(manifest | {"source": "ml-1m"}) == [columns, sizes]
