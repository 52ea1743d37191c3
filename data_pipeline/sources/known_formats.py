"""Tell which of a source's files hold events, items and users. Knows MovieLens and RecBole folders."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config import DataConfig, SideTable, Text
from data_pipeline.features.side_tables import Columns, SideSource
from data_pipeline.readers import columns
from data_pipeline.readers.sniffing import open_table
from data_pipeline.readers.table import Table
from data_pipeline.readers.values import as_text
from data_pipeline.sources.files import File
from data_pipeline.sources.selection import data_files

RATINGS = ("user", "item", "rating", "time")
GENRES_100K = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *(
        "Fantasy",
        "Film-Noir",
        "Horror",
        "Musical",
        "Mystery",
        "Romance",
        "Sci-Fi",
        "Thriller",
        "War",
        "Western",
    ),
)
MOVIE = {"year": "category", "genres": {"kind": "tags", "separator": "|"}, "title": "text"}
VIEWER = {"gender": "category", "age": "category", "occupation": "category", "zip": "category"}
YEAR = r"\s*\((?P<year>\d{4})(?:[-–]\d{0,4})?\)+\s*$"


@dataclass(frozen=True)
class Layout:
    events: list[File]
    text: Text
    items: SideSource | None = None
    users: SideSource | None = None


def recognise(files: list[File], config: DataConfig) -> Layout:
    named = {file.name: file for file in files}
    if len(named) < len(files):  # Several releases, or parts in folders of their own.
        named = {}

    def side(name: str, derive: Any, **table: Any) -> SideSource | None:
        if name not in named:
            return None
        table["encoding"] = config.encoding or table.get("encoding")
        return SideSource([named[name]], SideTable(source=name, **table), derive)

    def text(separator: str) -> Text:
        return Text(
            separator=config.separator or separator, encoding=config.encoding, header=config.header or RATINGS
        )

    if "u.data" in named:
        old = {"separator": "|", "encoding": "latin-1"}
        movie = ("item", "title", "released", "video", "url", *GENRES_100K)
        viewer = ("user", "age", "gender", "occupation", "zip")
        items = side("u.item", _movie_100k, header=movie, features=MOVIE, **old)
        users = side("u.user", _viewer, header=viewer, features=VIEWER | {"age": "number"}, **old)
        return Layout([named["u.data"]], text("\t"), items, users)
    if "ratings.dat" in named and re.fullmatch(rb"([^:]+::){3}\d+", _first_line(named["ratings.dat"])):
        # Only MovieLens-1M describes its users, and only it is in Latin-1.
        one_million = "users.dat" in named and _first_line(named["users.dat"]).count(b"::") == 4
        old = {"separator": "::", "encoding": "latin-1" if one_million else "utf-8"}
        items = side("movies.dat", movie_columns, header=("item", "title", "genres"), features=MOVIE, **old)
        users = side("users.dat", _viewer, header=("user", *VIEWER), features=VIEWER, **old)
        return Layout([named["ratings.dat"]], text("::"), items, users if one_million else None)
    if {"ratings.csv", "movies.csv"} <= named.keys() and _first_line(named["movies.csv"]).endswith(
        b"movieId,title,genres"
    ):
        return Layout([named["ratings.csv"]], config, side("movies.csv", movie_columns, features=MOVIE))
    atomic = {
        suffix: [file for file in files if file.suffix == suffix] for suffix in (".inter", ".item", ".user")
    }
    if atomic[".inter"]:
        items, users = (
            side(found[0].name, None) if found else None for found in (atomic[".item"], atomic[".user"])
        )
        return Layout(atomic[".inter"], config, items, users)
    return Layout(data_files(files, "source"), config)


def open_events(file: File, text: Text, config: DataConfig) -> Table:
    def is_header(cells: Any) -> bool:
        wanted = {"user": config.columns.user, "item": config.columns.item}
        return all(
            columns.matching(name, cells) if name else columns.candidates(role, cells)
            for role, name in wanted.items()
        )

    return open_table(file, text, "data", is_header)


def _first_line(file: File) -> bytes:
    with file.open() as raw:
        return raw.readline(1000).strip()


def movie_columns(cells: Columns) -> Columns:
    """MovieLens writes the year into the title."""
    title = as_text(cells["title"], "title")
    return {
        "year": pc.struct_field(pc.extract_regex(title, YEAR), "year"),
        "genres": pc.replace_substring(cells["genres"], "(no genres listed)", ""),
        "title": pc.replace_substring_regex(title, YEAR, ""),
    }


def _movie_100k(cells: Columns) -> Columns:
    flags = np.array([cells[genre].to_pylist() for genre in GENRES_100K]).T == "1"
    genres = pa.array(["|".join(np.array(GENRES_100K)[row]) for row in flags])
    return movie_columns({"title": cells["title"], "genres": genres})


def _viewer(cells: Columns) -> Columns:
    return cells | {"zip": pc.utf8_slice_codeunits(cells["zip"], 0, 2)}
