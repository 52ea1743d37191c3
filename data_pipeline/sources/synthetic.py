"""A seeded log with a known structure, for demos and tests that need no network.

Items fall into communities, and each community's items form a ring. A user belongs to one community. After
an item they mostly take one of the next two on its ring, else a popular item of their community, and
now and then any item at all.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.config import DataConfig, SideTable, Synthetic
from data_pipeline.features.side_tables import SideSource
from data_pipeline.sources.files import local_file
from data_pipeline.sources.known_formats import Layout

FOLLOW, STRAY = 0.6, 0.05
GENRES = ("Action", "Comedy", "Drama", "Fantasy", "Horror", "Musical", "Mystery", "Romance", "War", "Western")
ADJECTIVES = ("Silent", "Golden", "Last", "Hidden", "Broken", "Distant", "Wild", "Little", "Frozen", "Red")
NOUNS = ("Harbour", "Garden", "Engine", "Winter", "Letter", "Bridge", "Orchard", "Signal", "Tower", "Road")


def generate(config: DataConfig, folder: Path) -> Layout:
    size = config.synthetic
    random = np.random.default_rng(size.seed)
    # Ids are shuffled, so that they give nothing away.
    item_ids = random.permutation(size.items) + 1
    home = random.integers(size.communities, size=size.users)
    tables = {
        "events": _events(size, home, item_ids, random),
        "items": _items(size, item_ids, random),
        "users": pa.table(
            {
                "user": np.arange(size.users) + 1,
                "age": np.round(20 + 30 * home / size.communities + random.uniform(0, 15, size.users)),
                "region": np.where(random.random(size.users) < 0.7, home, random.permutation(home)),
            }
        ),
    }
    files = {}
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet")
        files[name] = [local_file(folder / f"{name}.parquet", f"the synthetic {name}")]
    items = {"source": "items", "features": {"year": "category", "genres": "tags", "title": "text"}}
    users = {"source": "users", "features": {"age": "number", "region": "category"}}
    sides = [
        SideSource(files[str(side["source"])], SideTable.model_validate(side)) for side in (items, users)
    ]
    return Layout(files["events"], config, *sides)


def _events(size: Synthetic, home: np.ndarray, item_ids: np.ndarray, random: np.random.Generator) -> pa.Table:
    """Item `i` is in community `i % communities`, at place `i // communities` of its ring."""
    groups = size.communities
    ring = (size.items - np.arange(groups) + groups - 1) // groups
    lengths = random.integers(max(3, size.events // 2), size.events * 3 // 2 + 1, size.users)
    user = np.arange(size.users)
    item = np.zeros(size.users, np.int64)
    time = 1_600_000_000 + random.integers(0, 180 * 86_400, size.users)
    steps = []
    for step in range(lengths.max()):
        active = lengths[user] > step
        user, item, time = user[active], item[active], time[active]
        count, own = len(user), home[user]
        following = (item // groups + 1 + (random.random(count) < 0.25)) % ring[own] * groups + own
        popular = (random.random(count) ** 1.5 * ring[own]).astype(np.int64) * groups + own
        draw = random.random(count)
        item = np.where((draw < FOLLOW) & (item % groups == own) & (step > 0), following, popular)
        item = np.where(draw > 1 - STRAY, random.integers(size.items, size=count), item)
        time = time + random.integers(60, 7 * 86_400, count)
        rating = random.integers(1, 6, count)
        steps.append(pa.table({"user": user + 1, "item": item_ids[item], "rating": rating, "time": time}))
    return pa.concat_tables(steps)


def _items(size: Synthetic, item_ids: np.ndarray, random: np.random.Generator) -> pa.Table:
    community = np.arange(size.items) % size.communities
    second, adjective = random.integers(10, size=(2, size.items))
    return pa.table(
        {
            "item": item_ids,
            "year": 1980 + 40 * np.arange(size.items) // size.items,
            "genres": [
                sorted({GENRES[own % 10], GENRES[other]})
                for own, other in zip(community, second, strict=True)
            ],
            "title": [
                f"The {ADJECTIVES[a]} {NOUNS[own % 10]}" for own, a in zip(community, adjective, strict=True)
            ],
        }
    )
