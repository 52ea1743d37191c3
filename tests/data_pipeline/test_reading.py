import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline import limits
from data_pipeline.errors import DataError
from data_pipeline.stages.pipeline import Sizes

CLEAN = "user_id,item_id,time\nNA,007,3\nNA,7,1\nNA,Café,2\n17850,7,4\n17850,007,5\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
EXPECTED = {
    "train": [("NA", "7", 10**9), ("17850", "7", 4 * 10**9)],
    "val": [("NA", "Café", 2 * 10**9)],
    "test": [("NA", "007", 3 * 10**9), ("17850", "007", 5 * 10**9)],
}
WHOLE_AND_IN_PIECES = pytest.mark.parametrize("sizes", [None, Sizes(17, 2)], ids=["whole", "pieces"])


def joined(separator, cell="{}", end="\n"):
    return "".join(separator.join(map(cell.format, row)) + end for row in ROWS)


def parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink, row_group_size=2)
    return sink.getvalue()


FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": joined(";"),
    "tabs.tsv": joined("\t"),
    "pipes.txt": joined("|"),
    "spaces.txt": joined(" "),
    "colons.dat": joined("::"),
    "colons-and-clock.dat": joined("::", end="::10:30\n"),
    "quoted.csv": joined(",", '"{}"'),
    "padded.csv": joined(", ", '"{}"'),
    "spaced-values.csv": joined(",", " {} "),
    "bom-crlf.csv": "\ufeff" + joined(",", end="\r\n"),
    "cr.csv": joined(",", end="\r"),
    "no-last-newline.csv": CLEAN.rstrip(),
    "title.csv": "Orders, 2024\n\n" + joined(";"),
    "spreadsheet-title.csv": "Orders,,\n,,\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n  \n"),
    "trailing-separator.csv": CLEAN.replace("\n", ",\n").replace("time,", "time"),
    "header-case.csv": CLEAN.replace("user_id,item_id,time", "Customer ID,STOCKCODE,InvoiceDate"),
    "float-ids.csv": CLEAN.replace("17850,7", "17850.0,7.0"),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "notes.csv": joined(",", end=',"a, ""b""\nNA,9,9,\nc",12" pizza\n'),
    "log [1].csv": CLEAN,
    "a::b.csv": CLEAN,
    "log.csv.gz": gzip.compress(CLEAN.encode()),
    "log.csv.bz2": bz2.compress(CLEAN.encode()),
    "log.CSV.XZ": lzma.compress(CLEAN.encode()),
    "log.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "log.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "mixed-types.jsonl": "\n".join(map(json.dumps, RECORDS))
    .replace('"17850"', "17850")
    .replace('"3"', "3.0"),
    "log.parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "atomic.inter": joined("\t").replace("_id", "_id:token").replace("time", "timestamp:float"),
}


@WHOLE_AND_IN_PIECES
@pytest.mark.parametrize("name", FORMS)
def test_ordinary_files_equal_the_clean_one(write, prepared, name, sizes):
    result = prepared(write(FORMS[name], name), sizes)
    assert result.events == EXPECTED
    assert result.manifest["dropped"] == {}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, "line 4.*not utf-8 text. Set data.encoding"),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, "not utf-8 text. Set data.encoding"),
        (CLEAN.partition("\n")[2], {"header": ROWS[0]}, "no header row, list its columns in data.header"),
        (CLEAN.replace("user_id", "who"), {"columns": {"user": "WHO"}}, "'who'.*data.columns.user"),
        (CLEAN.replace("time", "watch_time"), {"columns": {"time": "watch_time"}}, "data.columns.time"),
        (
            joined(",", end=",customer\n"),
            {"columns": {"user": "user_id"}},
            "several likely user columns: 'user_id', 'customer'. Name one in data.columns.user",
        ),
        (
            joined("\t", end='\t"12 inch\n').replace('"', "", 1),
            {"quoted": False},
            "line 2: the quote.*data.quoted",
        ),
    ],
)
def test_what_is_unclear_names_the_key_that_settles_it(write, prepared, content, options, cause):
    with pytest.raises(DataError, match=cause):
        prepared(write(content))
    assert prepared(write(content), **options).events == EXPECTED


def test_without_times_the_order_of_rows_counts(write, prepared):
    log = write("user,item\n1,c\n1,a\n1,b\n")
    with pytest.raises(DataError, match=r"data.columns.time, or set that to false"):
        prepared(log)
    assert [part[0][1] for part in prepared(log, columns={"time": False}).events.values()] == ["c", "a", "b"]


@WHOLE_AND_IN_PIECES
def test_rows_without_ids_are_counted(write, prepared, sizes):
    result = prepared(write(CLEAN + ",7,1\n ,,\nTotal,,never\n"), sizes)
    assert result.events == EXPECTED
    assert result.manifest["dropped"] == {"no item": 1, "no user": 2}


@WHOLE_AND_IN_PIECES
@pytest.mark.parametrize(
    "pack", [str.encode, lambda text: gzip.compress(text.encode())], ids=["plain", "gzip"]
)
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("1,2", "'1,2' should have 3 fields, not 2"),
        ("1,2,3,4", "'1,2,3,4' should have 3 fields, not 4"),
        ("1,2,soon", "'time' is 'soon', which is not a time"),
        ("1.23457E+11,2,3", "'user_id' is '1.23457E.11', as spreadsheets round"),
        ("1,2,", "'time' is empty"),
        ('1,"2,3', "the quote in '\"2,3' is never closed"),
        (f"1,{'x' * 1001},3", "'item_id' is 'xxx.*over the limit of 1,000 bytes"),
    ],
    ids=["short", "long", "time", "rounded", "no time", "quote", "id"],
)
def test_a_malformed_row_is_named_by_file_line_and_value(write, prepared, row, problem, pack, sizes):
    text = "Title\n" + CLEAN + '\n"two\nlines",1,1\n,1,1\n' + row + '\n1,"2",3\n'
    name = "log.csv" if pack is str.encode else "log.csv.gz"
    with pytest.raises(DataError, match=f"{name}, line 12: {problem}"):
        prepared(write(pack(text), name), sizes)


@WHOLE_AND_IN_PIECES
def test_faults_in_json_and_parquet_are_located(write, prepared, sizes):
    lines = FORMS["log.jsonl"] + "\n"
    with pytest.raises(DataError, match=r"line 10: '\{oops' is not a JSON object"):
        prepared(write(lines + "{oops", "log.jsonl"), sizes)
    with pytest.raises(DataError, match="line 10: 'time' is empty"):
        prepared(write(lines + '{"user_id": 1, "item_id": 2}', "log.jsonl"), sizes)
    table = pa.Table.from_pylist([*RECORDS, {"user_id": "1", "item_id": "2", "time": None}])
    with pytest.raises(DataError, match="row 6: 'time' is empty"):
        prepared(write(parquet(table), "log.parquet"), sizes)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.sampled_from(["0", "7", "12", "9" * 18, "9" * 20, "07", "00", "-7", "+7", "0x7", "a"]), min_size=3
    )
    | st.lists(st.integers(0, 40).map(str), min_size=3),
    st.integers(5, 60),
)
def test_ids_that_look_like_numbers_stay_text_and_in_order(write, prepared, items, block):
    log = write("user,item\n" + "".join(f"1,{item}\n" for item in items))
    result = prepared(log, Sizes(block), columns={"time": False}, repeats="keep", ties="file")
    assert [item for part in result.events.values() for _, item, _ in part] == items
    assert list(result.items) == sorted(set(items), key=lambda item: (len(item), item))


def test_ids_as_r_writes_them_are_exact(write, prepared):
    log = "user,item,time\n1,1e+05,1\n1,1.25e+08,2\n1,100001,3\n1,100000,4\n"
    assert list(prepared(write(log)).items) == ["100000", "100001", "125000000"]
    with pytest.raises(DataError, match="as spreadsheets round"):
        prepared(write(log + "1,1.23457e+11,5\n"))


def test_typed_ids_become_their_text(write, prepared):
    def log(users):
        items = pa.array(list("abcd")).dictionary_encode()
        return write(parquet(pa.table({"user": users, "item": items, "time": [1, 2, 3, 4]})), "log.parquet")

    for users in (
        [10**15] * 3 + [None],
        [1e15] * 3 + [float("nan")],
        pa.array([Decimal(10**15)] * 3 + [None], pa.decimal128(38, 10)),
    ):
        result = prepared(log(users))
        assert result.events["test"] == [(str(10**15), "c", 3 * 10**9)]
        assert result.manifest["dropped"] == {"no user": 1}
    with pytest.raises(DataError, match="too large a float to be exact"):
        prepared(log([1e18] * 4))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "is empty"),
        ("user,item,time", "log.csv", "has no rows"),
        (gzip.compress(CLEAN.encode())[:-12], "log.csv.gz", "cannot be read.*Is it complete"),
        (FORMS["log.parquet"][:-20], "log.parquet", "not a complete Parquet file"),
        (b"PK", "log.xlsx", "Save it as CSV"),
        (CLEAN + "1," + "x" * (limits.FIELD_BYTES + 1) + ",1\n", "log.csv", "line 7.*The limit is 1,000,000"),
        (CLEAN + "x" * 2 * limits.ROW_BYTES, "log.csv", "line 7.*limit of 4,000,000"),
    ],
    ids=["empty", "header", "gzip", "parquet", "xlsx", "field", "row"],
)
def test_unusable_files_are_refused(write, prepared, content, name, message):
    with pytest.raises(DataError, match=message):
        prepared(write(content, name))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('a,;"\n é', max_size=12), min_size=3, max_size=12), st.integers(5, 60))
def test_any_quoted_text_survives_any_cut(write, prepared, notes, block):
    items = [f"<{note}>" for note in notes]
    text = io.StringIO()
    csv.writer(text).writerows([("user", "note", "item"), *zip("1" * 12, notes, items, strict=False)])
    result = prepared(
        write(text.getvalue()), Sizes(block), columns={"time": False}, repeats="keep", ties="file"
    )
    assert [item for part in result.events.values() for _, item, _ in part] == items
