import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from data_pipeline.dataset import Tokens
from data_pipeline.errors import DataError
from data_pipeline.features.encoding import encode_rows
from data_pipeline.load import load_encoders, load_labels
from data_pipeline.summary import describe

# Items 1 to 3 have training events. Item 4 is only held out, and item 5 is not in the table.
LOG = "user,sku,time\n" + "".join(f"a,{item},{item}\n" for item in range(1, 6))
ITEMS = [
    {"SKU": 1, "name": "Red shoe", "brand": "Acme", "tags": ["x", "y"], "price": 1.0, "image": [1.0, 0.0]},
    {"SKU": 2, "name": "Blue shoe", "brand": "ACME", "tags": ["y"], "price": 3.0, "image": [-1.0, 2.0]},
    {"SKU": 3, "name": "红鞋", "brand": None, "tags": [], "price": None, "image": None},
    {"SKU": 4, "name": "Red hat", "brand": "Zed", "tags": ["z", "x"], "price": 4.0, "image": [2.0, 1.0]},
    {"SKU": 9, "name": "Unsold", "brand": "Zed", "tags": ["q"], "price": 99.0, "image": [9.0, 9.0]},
]
CSV = """SKU,name,brand,tags,price,image,url
1.0,Red shoe,Acme,x|y,1,1.0 0.0,http://a/1
2.0,Blue shoe,ACME,y,3,"[-1.0, 2.0]",http://a/2
3.0,红鞋,,,n/a,,http://a/3
4.0,Red hat,Zed,z | x,4,2.0 1.0,http://a/4
9.0,Unsold,Zed,q,99,9.0 9.0,http://a/9
"""
EXPECTED = {
    "brand": [["acme"], ["acme"], [], [], []],
    "image": [[1, -1], [-1, 1], [0, 0], [2, 0], [0, 0]],
    "name": [["red", "shoe"], ["blue", "shoe"], ["红", "鞋"], ["red"], []],
    "price": [[-1], [1], [0], [2], [0]],
    "tags": [["x", "y"], ["y"], [], ["x"], []],
}


def decoded(features, encoders):
    return {
        feature.name: [
            [encoder.vocabulary[t] for t in row] for row in np.split(feature.token, feature.start[1:-1])
        ]
        if isinstance(feature, Tokens)
        else feature.values.tolist()
        for feature, encoder in zip(features, encoders, strict=True)
    }


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_every_kind_of_column_is_recognised_and_encoded(write, prepared, form):
    table = write(CSV if form == "csv" else "\n".join(map(json.dumps, ITEMS)), f"items.{form}")
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(ITEMS), table)
    result = prepared(write(LOG), items=str(table))
    assert decoded(result.data.item_features, load_encoders(result.path)) == EXPECTED
    assert load_labels(result.path).titles == ["Red shoe", "Blue shoe", "红鞋", "Red hat", ""]
    summary = describe(result.manifest)[-1]
    assert "no row for 1 of the items" in summary
    assert ("Not used: 'url'" in summary) == (form == "csv")


def test_french_prices_are_numbers(write, prepared):
    table = write("sku;price\n1;1\u00a0484,5\n2;2\u202f000,25\n3;3\u00a0100\n")
    assert [row["price"] for row in prepared(write(LOG), items=table.as_posix()).items.values()][:3] == [
        1484.5,
        2000.25,
        3100,
    ]


def test_maps_and_lists_of_objects_are_left_out_and_named(write, prepared):
    sizes = pa.array([[("eu", 40)]], pa.map_(pa.string(), pa.int64()))
    table = pa.table({"sku": [1], "price": [2.0], "sizes": sizes, "offers": [[{"shop": "a"}]]})
    pq.write_table(table, path := write("", "items.parquet"))
    manifest = prepared(write(LOG), items=str(path)).manifest
    assert describe(manifest)[-1].startswith("Item features: 'price' (number). Not used: 'offers', 'sizes'.")


def test_new_items_are_encoded_like_known_ones(write, prepared):
    encoders = load_encoders(prepared(write(LOG), items=str(write(CSV))).path)
    rows = pa.table({"Name": ["Red hat"], "tags": ["z|x"], "price": ["4"], "image": [[2.0, 1.0]]})
    assert decoded(encode_rows(encoders, rows), encoders) == {
        name: [own[3]] for name, own in EXPECTED.items()
    }
    with pytest.raises(DataError, match="Row 1: 'image' has 3 numbers"):
        encode_rows(encoders, pa.table({"image": ["1 2 3"]}))


def test_named_features_are_the_only_ones(write, prepared):
    users = {
        "source": write("who;likes;age\na;p/q;30\n"),
        "id": "who",
        "features": {"likes": {"kind": "tags", "separator": "/"}},
    }
    result = prepared(write(LOG), users=users)
    assert decoded(result.data.user_features, load_encoders(result.path, "user")) == {"likes": [["p", "q"]]}
    assert result.data.item_features == ()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            CSV.replace("y,3,", "y,cheap,"),
            {},
            "items.csv, line 3: 'price' is 'cheap', which is not a number.*data.items.features",
        ),
        (CSV.replace("2.0 1.0", "2.0 1.0 0.5"), {}, "line 5: 'image' has 3 numbers, but other rows have 2"),
        (
            CSV + "1,Red shoe,Zed,x|y,1,1.0 0.0,\n",
            {},
            "line 7: 'SKU' '1' has an earlier row with another 'brand'",
        ),
        ("id,brand\n01,a\n02,b\n", {}, "none of the log's items.*'01', '02'.*data.items.id"),
        ("id,product_id\n1,2\n", {}, "several likely id columns: 'id', 'product_id'"),
        ("ref,brand\n1,a\n", {}, "Name it in data.items.id"),
        (CSV, {"features": {"prize": "number"}}, "Did you mean 'price'"),
        ('id,price\n1,"1,200"\n', {}, "line 2: 'price' is '1,200'.*decimals or thousands"),
    ],
    ids=["number", "vector", "repeat", "join", "two ids", "no id", "name", "comma"],
)
def test_faults_in_a_table_are_named(write, prepared, table, options, message):
    with pytest.raises(DataError, match=message):
        prepared(write(LOG), items={"source": write(table, "items.csv"), **options})
