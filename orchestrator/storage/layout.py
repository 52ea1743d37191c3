"""The names under which a sweep writes in its output. A file under any other name is the user's."""

import hashlib
import json
import re
from collections.abc import Container
from pathlib import Path

from data_pipeline.prepare import CONTENT
from orchestrator.results import CURVE, PLAN, RANKS, RECORD, WEIGHTS
from orchestrator.storage.store import SUMMARIES, TRACEBACK

LEDGER = ".pinsweep-written.json"

Ledger = dict[str, list[str]]
"""For each summary, the digests of contents that we wrote."""

_ID = "[0-9a-f]{16,}"


def _one_of(*names: str) -> str:
    return f"({'|'.join(map(re.escape, names))})"


_WORK = re.compile(
    rf"{_one_of(PLAN)}|earlier/\d+/{_one_of(PLAN, *SUMMARIES)}"
    rf"|trials/{_ID}/({_one_of(CURVE, RANKS, RECORD, TRACEBACK, WEIGHTS)}|checkpoint-\d+\.safetensors)"
    rf"|data/{_ID}(-{_ID})?(\.held-out\.safetensors|/{_one_of(*CONTENT)}(/part-\d+\.parquet)?)"
)
# All that the first release wrote, which kept no ledger. A later name is known from the ledger.
_FIGURES = _one_of("differences", "hit_by_epoch", "hit_by_k", "quality_by_time", "slices", "training")
_SUMMARY = re.compile(
    rf"{_one_of(*SUMMARIES)}"
    rf"|report/(table(-standard|-thesis)?\.(tex|md|csv)|{_FIGURES}(-standard|-thesis)?\.(pdf|png))"
)


def is_work(name: str) -> bool:
    """Whether `name`, a path within an output, is that of a plan, of prepared data or of a trial's file."""
    return bool(_WORK.fullmatch(name))


def is_summary(name: str, ledger: Container[str]) -> bool:
    """Whether `name` is that of a file which is made from the work, and which a user may well edit."""
    return bool(_SUMMARY.fullmatch(name)) or (name in ledger and not is_work(name))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_ledger(folder: Path) -> Ledger:
    path = folder / LEDGER
    return json.loads(path.read_bytes()) if path.exists() else {}


def joined(first: Ledger, second: Ledger) -> Ledger:
    return {name: list(dict.fromkeys(first.get(name, []) + second.get(name, []))) for name in first | second}
