"""The data sets that the benchmarks run on."""

from functools import cache

from benchmarks.logs import write_log
from data_pipeline.config import DataConfig
from data_pipeline.dataset import Dataset
from data_pipeline.load import load
from data_pipeline.prepare import prepare
from data_pipeline.sources.locations import cache_folder


def generated(rows: int) -> DataConfig:
    path = cache_folder() / "benchmarks" / f"{rows}.csv"
    if not path.exists():
        write_log(path.with_suffix(".partial"), rows).replace(path)
    return DataConfig(source=str(path))


def source(size: str) -> DataConfig:
    """`small` is the demo's data, and a number is that many generated events."""
    if size in ("small", "ml-1m"):
        return DataConfig(source="synthetic" if size == "small" else size)
    return generated(10_000_000 if size == "large" else int(float(size)))


@cache
def dataset(size: str) -> Dataset:
    return load(prepare(source(size)))
