"""Generate event logs with the skew of real ones: `python -m benchmarks.logs ROWS FILE`."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

BLOCK_ROWS = 1_000_000
START, SECONDS = 1_000_000_000, 20 * 365 * 86_400


def shape(rows: int) -> tuple[int, int]:
    """Users and items in the proportions of MovieLens: 160,000 and 60,000 at 25 million rows."""
    return max(10, rows * 160 // 25_000), max(50, round(60_000 * (rows / 25e6) ** 0.85))


def write_log(path: Path, rows: int, seed: int = 0) -> Path:
    """A CSV log in time order, as a service writes it, so each user's rows are spread over the whole file.

    Users' activity is log-normal and items' popularity follows Zipf's law. A `.dat` file is written as
    MovieLens-1M is, with `::` and no header.
    """
    random = np.random.default_rng(seed)
    users, items = shape(rows)
    weights = random.lognormal(0, 1.1, users), random.permutation(1 / (np.arange(items) + items / 500))
    activity, popularity = (np.cumsum(weight) / weight.sum() for weight in weights)
    options = pa.csv.WriteOptions(include_header=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix != ".dat":
            file.write(b"userId,movieId,rating,timestamp\n")
        for first in range(0, rows, BLOCK_ROWS):
            size = min(BLOCK_ROWS, rows - first)
            block = {
                "user": np.searchsorted(activity, random.random(size)) + 1,
                "item": np.searchsorted(popularity, random.random(size)) + 1,
                "rating": random.integers(1, 6, size),
                "time": START + np.arange(first, first + size) * SECONDS // rows,
            }
            sink = pa.BufferOutputStream()
            pa.csv.write_csv(pa.table(block), sink, options)
            text = sink.getvalue().to_pybytes()
            file.write(text.replace(b",", b"::") if path.suffix == ".dat" else text)
    return path


if __name__ == "__main__":
    write_log(Path(sys.argv[2]), int(float(sys.argv[1])))
