import gzip
import hashlib
import io
import json
import tarfile
import zipfile

import fsspec
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from data_pipeline import limits
from data_pipeline.config import DataConfig
from data_pipeline.errors import DataError
from data_pipeline.load import load_encoders
from data_pipeline.sources import locations
from data_pipeline.stages.pipeline import Sizes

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
    parquet = io.BytesIO()
    pq.write_table(pyarrow.csv.read_csv(io.BytesIO(LOG.encode())), parquet, row_group_size=1)
    members = {
        "ml/ratings.dat": ratings("::").encode(),
        "log.csv": LOG.encode(),
        "log.csv.gz": gzip.compress(LOG.encode()),
        "log.parquet": parquet.getvalue(),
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
