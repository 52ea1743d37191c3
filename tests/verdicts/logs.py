"""Seeded logs in the forms that people have, and a config's `data` for each."""

import numpy as np
import pandas as pd

ITEMS = 200
START = pd.Timestamp("2024-01-01")


def baskets(seed, users, each, size, taste=0.0):
    """`each` baskets for each user, listed by id. Only `taste` can be learned: the share of a user's items
    that are from their own tenth of the catalogue."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        chances = 1 - taste + 10 * taste * (np.arange(ITEMS) % 10 == user % 10)
        for number, day in enumerate(np.sort(rng.choice(60, each, replace=False))):
            items = np.sort(rng.choice(ITEMS, size, replace=False, p=chances / chances.sum()))
            rows += [
                (f"u{user}", f"i{item:03}", START + pd.Timedelta(days=day), f"{user}-{number}")
                for item in items
            ]
    return pd.DataFrame(rows, columns=["user", "item", "time", "invoice"])


def written(log, folder, name="log", **data):
    log.drop(columns=[] if "basket" in data.get("columns", {}) else "invoice").to_csv(
        folder / f"{name}.csv", index=False
    )
    return {"source": str(folder / f"{name}.csv")} | data


def scanned(log):
    """A till gives each row of an invoice a second of its own."""
    return log.assign(time=log.time + pd.to_timedelta(log.groupby("invoice").cumcount(), "s"))


def as_sets(log, folder):
    """Files without times, each sorted by id."""
    log = log.drop(columns="time").drop_duplicates(["user", "item"])
    held = np.random.default_rng(0).random(len(log)) < 0.3
    train, test = (log[rows].sort_values(["user", "item"]) for rows in (~held, held))
    split = {"name": "files", "test": written(test, folder, "test")["source"], "val": 0.2, "ordered": False}
    return written(train, folder, "train", columns={"time": False}, split=split)
