import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import fsspec
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from data_pipeline import limits
from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError, Unsettled
from data_pipeline.load import load_encoders
from data_pipeline.sources import locations
from data_pipeline.sources.archives import extract_tar
from data_pipeline.stages.pipeline import Sizes
from data_pipeline.summary import describe

LOG = "user,item,time\n1,1,10\n1,2,20\n1,3,30\n"
ITEMS = {"train": "1", "val": "2", "test": "3"}


def ratings(separator):
    return "".join(separator.join(["1", str(n), "4", str(n * 10)]) + "\n" for n in (3, 1, 2))


MOVIES = "1::Été: Part 2, The (1995)::Action|Comedy\n2::B (1996)::War\n3::C (1997)::War\n4::D (1998)::War\n"
# Invented rows in the form of each release.
RELEASES = {
    "ml-1m": {
        "ratings.dat": ratings("::"),
        "movies.dat": MOVIES.encode("latin-1"),
        "users.dat": "1::F::25::10::48067\n",
        "README": "Notes",
    },
    "ml-10M100K": {"ratings.dat": ratings("::"), "movies.dat": MOVIES, "tags.dat": "1::1::fun::5\n"},
    "ml-100k": {
        "u.data": ratings("\t"),
        "u.item": ("1|Été: Part 2, The (1995)|||" + "|0|1|0|0|0|1" + "|0" * 13 + "\n").encode("latin-1"),
        "u.user": "1|24|M|writer|85711\n",
        "u1.base": ratings("\t"),
    },
    "ml-25m": {
        "ratings.csv": "userId,movieId,rating,timestamp\n" + ratings(","),
        "movies.csv": 'movieId,title,genres\r\n1,"Été: Part 2, The (1995)",Action|Comedy\r\n',
        "tags.csv": "userId,movieId,tag,timestamp\n1,4,fun,50\n",
    },
}


def zipped(members, folder=""):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(folder + name, text)
    return content.getvalue()


def tarred(name, **attributes):
    content, member = io.BytesIO(), tarfile.TarInfo(name)
    for key, value in {"size": len(LOG), **attributes}.items():
        setattr(member, key, value)
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(LOG.encode()))
    return content.getvalue()


def items_of(result):
    return {part: item for part, [(_, item, _)] in result.events.items()}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("packed", [True, False], ids=["zip", "folder"])
def test_each_form_of_movielens(write, prepared, release, packed):
    source = write(zipped(RELEASES[release], f"{release}/"), "download.zip")
    if not packed:
        with zipfile.ZipFile(source) as archive:
            archive.extractall(source := source.with_name("unpacked"))
    result = prepared(source)
    assert items_of(result) == ITEMS
    assert result.items["1"]["label"] == "Été: Part 2, The (1995)"
    assert {encoder.name: encoder.vocabulary for encoder in load_encoders(result.path)} == {
        "year": ["1995"],
        "genres": ["action", "comedy"],
        "title": ["2", "part", "the", "été"],
    }
    viewer = ["gender", "age", "occupation", "zip"] if release in ("ml-1m", "ml-100k") else []
    assert [feature.name for feature in result.data.user_features] == viewer


def test_recbole_files_bring_their_types(write, prepared):
    source = write("user_id:token\titem_id:token\trating:float\ttimestamp:float\n" + ratings("\t"), "x.inter")
    source.with_suffix(".item").write_text("item_id:token\tclass:token_seq\tsize:token\n1\tA B\t7\n")
    result = prepared(source.parent)
    assert items_of(result) == ITEMS
    assert [encoder.vocabulary for encoder in load_encoders(result.path)] == [["a", "b"], ["7"]]


def test_a_named_set_is_downloaded_once_and_checked(server, prepared, monkeypatch):
    address, folder, fetched = server
    monkeypatch.setattr(locations, "MOVIELENS_URL", address)
    with pytest.raises(DataError, match=r"Could not download ml-1m.*404.*PINSWEEP_DATA"):
        prepared("ml-1m")
    (folder / "ml-1m.zip").write_bytes(archive := zipped(RELEASES["ml-1m"], "ml-1m/"))
    with pytest.raises(DataError, match=r"SHA256 hash.*does not match"):
        prepared("ml-1m")
    assert not list(locations.named_folder().iterdir())
    monkeypatch.setitem(locations.NAMED, "ml-1m", hashlib.sha256(archive).hexdigest())
    fetched.clear()
    assert items_of(prepared("ml-1m")) == items_of(prepared("ml-1m")) == ITEMS
    assert fetched == ["/ml-1m.zip"]


def test_a_url_is_read_afresh_and_its_secrets_are_not_kept(server, prepared, tmp_path):
    address, folder, _ = server
    url = address.replace("//", "//me:hunter2@") + "/log.csv?signature=hunter3"
    with pytest.raises(DataError, match="404") as error:
        prepared(url)
    (folder / "log.csv").write_text(LOG)
    result = prepared(url)
    assert items_of(result) == ITEMS
    assert result.manifest["source"] == f"{address}/log.csv"
    assert "hunter" not in f"{error.value} {json.dumps(result.manifest)} {DataConfig(source=url).public()}"
    (folder / "log.csv").write_text(LOG.replace("10", "40"))
    assert items_of(prepared(url))["test"] == "1"


@pytest.mark.parametrize(
    ("source", "value", "fetched"),
    [
        ("{server}/log.csv?signature=${{env:KEY}}", "hunter2", "/log.csv?signature=hunter2"),
        ("http://me:${{env:KEY}}@{host}/log.csv", "hunter/2@", "/log.csv"),
        ("${{env:KEY}}", "{server}/hunter/log.csv?s=1", "/hunter/log.csv?s=1"),
        ("${{env:KEY}}/log.csv", "{folder}/hunter", None),
    ],
)
def test_a_location_takes_its_secret_from_a_variable(source, value, fetched, server, prepared, monkeypatch):
    address, folder, requests = server
    names = {"server": address, "host": address.removeprefix("http://"), "folder": folder}
    source = source.format(**names)
    with pytest.raises(DataError, match=r"data\.source: the environment variable KEY is not set"):
        prepared(source)
    monkeypatch.setenv("KEY", value.format(**names))
    with pytest.raises(DataError, match=r"404|no such file") as error:
        prepared(source)
    (folder / "hunter").mkdir()
    for place in folder, folder / "hunter":
        (place / "log.csv").write_text(LOG)
    result = prepared(source)
    assert items_of(result) == ITEMS and requests[-1:] == ([fetched] if fetched else [])
    assert DataConfig(source=source).anchored(folder).public()["source"] == source
    assert "hunter" not in f"{error.value} {json.dumps(result.manifest)}"


def test_a_url_is_not_downloaded_while_its_etag_is_the_same(server, prepared):
    address, folder, fetched = server
    (folder / "log.csv").write_text(LOG)
    for tag, downloads in (("a", 1), ("a", 1), ("b", 2)):
        (folder / "etag").write_text(tag)
        assert items_of(prepared(f"{address}/log.csv")) == ITEMS
        assert len(fetched) == downloads


def test_folders_globs_and_file_systems(tmp_path, prepared):
    header, *rows = LOG.splitlines(keepends=True)
    for root in (f"{tmp_path}/logs", f"memory://{tmp_path.name}"):
        members = {f"day={n}/part-0.csv": header + row for n, row in enumerate(rows)}
        for name, text in (members | {"_SUCCESS": "", "README.md": "Notes", "day=0/part-1.csv": ""}).items():
            with fsspec.open(f"{root}/{name}", "w") as file:
                file.write(text)
        for pattern in ("", "/*/*.csv", "/day=*"):
            assert items_of(prepared(root + pattern)) == ITEMS
        with pytest.raises(DataError, match=r"no such file|no files"):
            prepared(root + "/*.tsv")


class Bucket(MemoryFileSystem):
    """Hands out files as object stores do: read by ranges, with fewer methods than local ones."""

    protocol = "bucket"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("bucket://"))

    def _open(self, path, mode="rb", **_):
        return fsspec.spec.AbstractBufferedFile(self, path, mode)


@pytest.mark.parametrize("sizes", [None, Sizes(10)], ids=["whole", "pieces"])
def test_each_format_from_an_object_store(tmp_path, prepared, sizes):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    members = {
        "ml/ratings.dat": ratings("::").encode(),
        "log.csv": LOG.encode(),
        "log.csv.gz": gzip.compress(LOG.encode()),
        "log.parquet": parquet(LOG),
        "log.zip": zipped({"log.csv": LOG}),
        "log.tgz": tarred("log.csv"),
    }
    for name, content in members.items():
        MemoryFileSystem().pipe(f"/{tmp_path.name}/{name}", content)
        assert items_of(prepared(f"bucket://{tmp_path.name}/{name.partition('/')[0]}", sizes)) == ITEMS


def test_another_table_among_the_events_is_pointed_out(write, prepared):
    folder = write(LOG).parent
    (folder / "products.csv").write_text("item,price\n1,2\n")
    with pytest.raises(DataError, match=r"products\.csv has no column.*narrow it to a file or a glob"):
        prepared(folder)


def tree(root, members):
    for name, content in members.items():
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
    return str(root)


def parquet(text):
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(text.encode())), sink := io.BytesIO(), row_group_size=1)
    return sink.getvalue()


def test_only_notes_and_empty_files_are_left_out_and_they_are_named(tmp_path, prepared):
    header, first, *rest = LOG.splitlines(keepends=True)
    data = {"licence_keys.csv": header + first, "changelog.csv": header + "".join(rest), "sunday.csv": header}
    others = {"LICENSE": "Mine", "_old.csv": LOG, "monday.csv": "\n", "tuesday.csv.gz": gzip.compress(b"")}
    others["wednesday.parquet"] = pd.DataFrame().to_parquet()
    for source in tree(tmp_path / "logs", data | others), write_zip(tmp_path, data | others):
        result = prepared(source)
        assert items_of(result) == ITEMS
        assert sorted(result.manifest["left_out"]) == list(others)
        assert "'_old.csv'" in next(line for line in describe(result.manifest) if "Files left out" in line)


def write_zip(folder, members):
    return tree(folder, {"logs.zip": zipped(members)}) + "/logs.zip"


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.parquet", "/**"])
@pytest.mark.parametrize("place", ["{}/_raw", "memory:/{}/_raw"], ids=["local", "remote"])
def test_sparks_output_is_read_as_spark_reads_it(tmp_path, prepared, place, pattern):
    members = {f"date=1970-01-0{n + 1}/part-0.parquet": parquet(f"user,item\n1,{n}\n") for n in (1, 2, 3)}
    members |= {"_SUCCESS": "{}", "_temporary/0/part-1.parquet": b"PAR1", "date=1970-01-02_$folder$": ""}
    result = prepared(tree(place.format(tmp_path), members) + pattern)
    days = [[("1", str(n), n * 86_400 * 10**9)] for n in (1, 2, 3)]
    assert list(result.events.values()) == days


def test_a_folders_date_yields_to_a_time_in_the_files_and_can_be_filtered(tmp_path, prepared):
    log = "user,item,time\n" + "".join(f"1,{n},160000000{n}\n" for n in (1, 2, 3))
    members = {
        "shop=a%20b/date=2020-09-13/0.csv": log,
        "shop=c/date=2020-09-14/0.csv": "user,item,time\n1,4,1600090000\n",
    }
    assert items_of(prepared(tree(tmp_path / "logs", members), filters={"keep": {"shop": "a b"}})) == ITEMS


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/day=1"])
@pytest.mark.parametrize(
    ("marker", "kind"), [("data/_delta_log/0.json", "Delta"), ("metadata/1.metadata.json", "Iceberg")]
)
def test_a_table_with_versions_is_refused(tmp_path, prepared, marker, kind, pattern):
    root = tree(tmp_path, {"data/day=1/part-0.parquet": parquet(LOG), marker: "{}"})
    with pytest.raises(DataError, match=f"{kind} table.*deleted.*data.source"):
        prepared(f"{root}/data{pattern}")


@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "train.csv", "valid.csv", "test.csv"],
        ["log.csv", "log.csv", "dev.csv", "test.csv"],
        ["x.train.1.csv", "x.train.2.csv", "x.val.csv", "x.test.csv"],
        ["train/0.csv", "train/1.csv", "validation/0.csv", "test/0.csv"],
        ["TrainSet.csv", "TrainSet.csv", "valSet.csv", "testset.csv"],
    ],
    ids=lambda names: names[0],
)
def test_a_ready_split_is_never_pooled(tmp_path, prepared, names):
    members = dict.fromkeys(names, "user,item,time\n")
    for n, name in enumerate(names):
        members[name] += f"1,{n},{n}\n"
    if "log.csv" not in names:
        members["about.json"] = "{\n}"
    with pytest.raises(DataError, match=r"already split.*Unpack it.*data.split"):
        prepared(write_zip(tmp_path, members))
    with pytest.raises(Unsettled, match=r"already split.*data.split") as error:
        prepared(tree(tmp_path / "logs", members))
    events = prepared(**error.value.settings).events
    assert [[item for _, item, _ in part] for part in events.values()] == [["0", "1"], ["2"], ["3"]]


def test_the_word_test_in_a_name_is_no_split(tmp_path, prepared):
    members = {"ab_test_may.csv": LOG, "june.csv": "user,item,time\n2,1,5\n"}
    assert prepared(tree(tmp_path / "train", members)).manifest["input_rows"] == 4


def test_a_tar_is_unpacked_without_its_modes(tmp_path):
    extract_tar(io.BytesIO(tarred("a/log.csv", mode=0o4777)), tmp_path, "log.tgz")
    assert (tmp_path / "a/log.csv").read_text() == LOG
    assert not (tmp_path / "a/log.csv").stat().st_mode & 0o4111


def test_a_missing_source_gets_a_suggestion(write):
    with pytest.raises(DataError, match="Did you mean 'ml-1m'"):
        DataConfig(source="ml1m").check()
    with pytest.raises(DataError, match=r"data.items.source.*Did you mean 'log.csv'"):
        DataConfig(source="synthetic", items=str(write(LOG).with_name("logs.csv"))).check()


def test_archives_stay_in_their_folder_and_within_limits(write, prepared, tmp_path, monkeypatch):
    assert items_of(prepared(write(tarred("logs/log.csv"), "log.tar.gz"))) == ITEMS
    for name in ("../escaped.csv", str(tmp_path / "escaped.csv")):
        for archive in (write(zipped({name: LOG}), "log.zip"), write(tarred(name), "log.tgz")):
            with pytest.raises(DataError, match="outside its own folder"):
                prepared(archive)
    assert not list(tmp_path.parent.rglob("escaped.csv"))
    with pytest.raises(DataError, match="link or device"):
        prepared(write(tarred("log.csv", type=tarfile.SYMTYPE, linkname="..", size=0), "log.tgz"))
    with pytest.raises(DataError, match="cannot be unpacked"):
        prepared(write(zipped({"log.csv": LOG})[:-30], "log.zip"))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10)
    with pytest.raises(DataError, match="more than the limit"):
        prepared(write(zipped({"log.csv": LOG}), "log.zip"))
