"""The names under which a sweep writes in its output. A file under any other name is the user's."""

import re
from collections.abc import Container
from pathlib import Path

import yaml

from data_pipeline.config import DataConfig
from data_pipeline.load import CONTENT
from data_pipeline.ownership import Ledger, Owned, parquet_columns, read_ledger, starts_with
from data_pipeline.sources.overlap import check_apart
from orchestrator.errors import UserError
from orchestrator.results import CURVE, PLAN, RANKS, RECORD, WEIGHTS, read_plan

CONFIG, PAGE, TRACEBACK = "config.yaml", "report.html", "traceback.txt"
TABLES = "results.csv", "results.parquet", "curves.parquet", "search.csv"
SUMMARIES = (CONFIG, *TABLES, PAGE)
LOCKS = ".lock", ".mlflow.lock"
FOLDERS = "trials", "data", "earlier", "refits"

_ID = "[0-9a-f]{16,}"


def _one_of(*names: str) -> str:
    return f"({'|'.join(map(re.escape, names))})"


_WORK = re.compile(
    rf"{_one_of(PLAN)}|earlier/\d+/{_one_of(PLAN, *SUMMARIES)}"
    rf"|trials/{_ID}/({_one_of(CURVE, RANKS, RECORD, TRACEBACK, WEIGHTS)}|checkpoint-\d+\.safetensors)"
    rf"|data/{_ID}(-{_ID})?(\.held-out\.safetensors|/{_one_of(*CONTENT)}(/part-\d+\.parquet)?)"
)
FIGURES = "differences", "hit_by_epoch", "hit_by_k", "quality_by_time", "slices", "training"
# All that the first release wrote, which kept no ledger. A later name is known from the ledger.
_SUMMARY = re.compile(
    rf"{_one_of(*SUMMARIES)}"
    rf"|report/(table(-standard|-thesis)?\.(tex|md|csv)|{_one_of(*FIGURES)}(-standard|-thesis)?\.(pdf|png))"
)


def is_work(name: str) -> bool:
    """Whether `name`, a path within an output, is that of a plan, of prepared data or of a trial's file."""
    return bool(_WORK.fullmatch(name))


def is_summary(name: str, ledger: Container[str]) -> bool:
    """Whether `name` is that of a file which is made from the work, and which a user may well edit."""
    return bool(_SUMMARY.fullmatch(name)) or (name in ledger and not is_work(name))


def is_identity(name: str) -> bool:
    return bool(re.fullmatch(_ID, name))


def config_text(config: dict) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def summaries(folder: Path) -> Owned:
    """A sweep's config and tables."""

    def looks_ours(name: str) -> bool:
        if (plan := read_plan(folder)) is None:
            return False
        if name == CONFIG:
            return (folder / name).read_bytes() == config_text(plan["config"]).encode()
        return starts_with(folder / name, b"variant,") or parquet_columns(folder / name)[:2] == [
            "variant",
            "seed",
        ]

    return Owned(folder, looks_ours, UserError)


def check_is_output(folder: Path) -> None:
    """A folder that is not a sweep's yet must have nothing of the user's under the names that one needs."""
    taken = [folder / name for name in LOCKS if (folder / name).exists() and (folder / name).stat().st_size]
    taken += [folder / name for name in FOLDERS if (folder / name).is_file()]
    if CONFIG not in read_ledger(folder) and read_plan(folder) is None:
        inside = (path for name in FOLDERS for path in (folder / name).glob("[!.]*"))
        taken += [path for path in inside if not re.fullmatch(rf"\d+|{_ID}([-.].*)?", path.name)]
    for path in taken:
        raise UserError(
            f"{path} was not written by pinsweep, and a sweep needs that place. "
            "Move it, or choose another --output."
        )


def joined(first: Ledger, second: Ledger) -> Ledger:
    return {name: list(dict.fromkeys(first.get(name, []) + second.get(name, []))) for name in first | second}


def check_apart_from_data(run: Path, folder: Path, name: str) -> None:
    """What is written among a sweep's events would be read as events by the next one."""
    if data := (read_plan(run) or {}).get("config", {}).get("data"):
        check_apart(DataConfig.model_validate(data), folder, [name])
