"""Writes the tables of a sweep: results, curves and search candidates."""

import csv
import io
import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.results import Sweep, Trial, read_curve
from orchestrator.storage.layout import summaries

_NUMBER = re.compile(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TRIAL = [("variant", pa.string()), ("seed", pa.int64())]
_RESULTS = [
    *_TRIAL,
    ("status", pa.string()),
    ("best_epoch", pa.int64()),
    ("epochs", pa.int64()),
    ("train_seconds", pa.float64()),
    ("eval_seconds", pa.float64()),
]
_NOTES = [
    ("device", pa.string()),
    ("precision", pa.string()),
    ("collapsed", pa.bool_()),
    ("cause", pa.string()),
    ("trial", pa.string()),
]


def write_tables(sweep: Sweep) -> None:
    results = results_table([trial for trial in sweep.trials if trial.ended])
    files: dict[str, bytes | str] = {
        "results.parquet": _parquet(results),
        "results.csv": csv_text(results),
        "curves.parquet": _parquet(curves_table(sweep.trials)),
    }
    if sweep.candidates:
        files["search.csv"] = csv_text(_search_table(sweep.candidates))
    summaries(sweep.folder).write(files)


def results_table(trials: list[Trial]) -> pa.Table:
    rows = [{**vars(trial), **trial.metrics, "trial": trial.identity} for trial in trials]
    metrics = {name: pa.float64() for trial in trials for name in trial.metrics}
    return pa.Table.from_pylist(rows, pa.schema([*_RESULTS, *metrics.items(), *_NOTES]))


def curves_table(trials: list[Trial]) -> pa.Table:
    fixed = [*_TRIAL, ("epoch", pa.int64())]
    tables = [pa.schema(fixed).empty_table()]
    for trial in trials:
        curve = read_curve(trial.folder)
        values = {name: pa.float64() for row in curve for name in row if name != "epoch"}
        rows = [{"variant": trial.variant, "seed": trial.seed, **row} for row in curve]
        tables.append(pa.Table.from_pylist(rows, pa.schema([*fixed, *values.items()])))
    return pa.concat_tables(tables, promote_options="default")


def _search_table(candidates: list[Trial]) -> pa.Table:
    ended = [trial for trial in candidates if trial.ended]
    table = results_table(ended)
    for place, key in enumerate(dict.fromkeys(key for trial in ended for key in trial.params), start=1):
        values = [trial.params.get(key, "") for trial in ended]
        text = [value if isinstance(value, str) else json.dumps(value) for value in values]
        table = table.add_column(place, key, pa.array(text))
    return table


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def csv_text(table: pa.Table) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(table.column_names)
    writer.writerows([_inert(cell) for cell in row.values()] for row in table.to_pylist())
    return buffer.getvalue()


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it."""
    return text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text)


def _inert(cell: Any) -> Any:
    return "'" + cell if isinstance(cell, str) and is_formula(cell) else cell
