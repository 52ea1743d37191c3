"""Reads a sweep's output folder, finished or not. Nothing here writes, and nothing read is executed."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from data_pipeline.dataset import Events
from models.base import Traits, section
from orchestrator.errors import UserError
from orchestrator.evaluation.config import SPLITS
from orchestrator.evaluation.metrics import Judged, Lists
from orchestrator.training.settings import TrialSettings

FORMAT_VERSION = 2

PLAN = "sweep.json"
RECORD = "record.json"
CURVE = "curve.jsonl"
RANKS = "ranks.safetensors"
WEIGHTS = "weights.safetensors"
RUNNING = "running"

Status = Literal["pending", "running", "done", "failed", "pruned"]


class Damaged(UserError):
    def __init__(
        self, path: Path, remedy: str = "Run the sweep again, which makes just that part anew."
    ) -> None:
        super().__init__(f"{path} is missing or damaged. {remedy}")
        self.path = path


@dataclass(frozen=True)
class Trial:
    """A variant with a seed. The figures are those of the best validation epoch, once it is done."""

    variant: str
    seed: int
    identity: str
    """The hash of what decides the figures. Trials that must give the same figures, such as the seeds of a
    model that draws nothing, share it and are computed once."""
    folder: Path
    status: Status
    params: dict[str, Any] = field(default_factory=dict)
    """For a candidate in a search, the values drawn, by dotted key."""
    cause: str | None = None
    collapsed: bool = False
    best_epoch: int | None = None
    epochs: int | None = None
    train_seconds: float | None = None
    eval_seconds: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    device: str | None = None
    precision: str | None = None

    @property
    def key(self) -> str:
        """Unique within a sweep, and the same after a resume."""
        return f"{self.variant}/{self.seed}/{self.identity}"

    @property
    def ended(self) -> bool:
        return self.status in ("done", "failed", "pruned")

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS

    @cached_property
    def curve(self) -> list[dict[str, float]]:
        """A row per epoch so far: `epoch` (from 1), the loss and the metrics."""
        return read_curve(self.folder)

    @property
    def ranks(self) -> dict[str, NDArray[np.int32]]:
        """For `val` and `test`, the rank (from 1) of each held-out event's item. Empty until done,
        and for a candidate."""
        return {split: ranks for split, ranks in self._arrays().items() if split in SPLITS}

    def judged(self, lists: Lists, split: str, as_served: bool = False) -> Judged:
        """`as_served` orders equal scores as `recommend` does, instead of against the target."""
        arrays = self._arrays()
        ranks = arrays.get(f"{split}.served", arrays[split]) if as_served else arrays[split]
        return Judged(lists, ranks, arrays.get(f"{split}.novelty"))

    def _arrays(self) -> dict[str, Any]:
        return read_arrays(self.folder / RANKS) if self.status == "done" and not self.params else {}


@dataclass(frozen=True)
class HeldOut:
    """The events of `val` or `test`, in the order of a trial's ranks."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    user_events: NDArray[np.int32]
    """The length of the user's training history."""
    item_events: NDArray[np.int32]
    """The item's number of training events."""
    basket: NDArray[np.int32] | None = None


@dataclass(frozen=True)
class Sweep:
    folder: Path
    id: str
    """Drawn when the folder was made, and kept through resumes, moves and changes of config."""
    name: str
    config: dict[str, Any]
    """The resolved config, without credentials."""
    variants: dict[str, dict[str, Any]]
    """Each variant's settings, the reference first. A searched variant appears once it has a winner."""
    traits: dict[str, Traits]
    code: dict[str, dict[str, str]]
    """For each variant, a hash of each source file of its plug-ins. Format 1 did not keep these."""
    revisions: dict[str, list[int]]
    by_event: bool
    """Whether its figures are means over events, as in format 1, and not over users."""
    seeds: list[int]
    manifest: dict[str, Any]
    versions: dict[str, str]
    trials: list[Trial]
    candidates: list[Trial]
    """The trials of searches, which have validation figures only."""

    @property
    def data(self) -> Path:
        """The prepared data set."""
        return data_folder(self.folder, self.manifest)

    @cached_property
    def held_out(self) -> dict[str, HeldOut]:
        arrays = read_arrays(held_out_file(self.folder, self.manifest))
        return {split: HeldOut(**section(arrays, f"{split}.")) for split in ("val", "test")}

    def lists(self, split: str, protocol: str) -> Lists:
        if (split, protocol) not in self._lists:
            held = self.held_out[split]
            events = Events(held.user, held.item, basket=held.basket)
            self._lists[split, protocol] = Lists(events, protocol, self.by_event)
        return self._lists[split, protocol]

    @cached_property
    def _lists(self) -> dict[tuple[str, str], Lists]:
        return {}

    def trials_of(self, variant: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.variant == variant]


def load_sweep(folder: str | Path) -> Sweep:
    folder = Path(folder)
    plan = read_plan(folder)
    if plan is None:
        raise UserError(f"{folder} holds no sweep: it has no {PLAN}. Name the output of `pinsweep sweep`.")
    return Sweep(
        folder=folder,
        **{key: plan[key] for key in ("id", "name", "config", "variants", "seeds", "manifest", "versions")},
        traits=_traits(plan),
        code=plan.get("code", {}),
        revisions=plan.get("revisions", {}),
        by_event="revisions" not in plan,
        trials=[_load_trial(folder, entry) for entry in plan["trials"]],
        candidates=[_load_trial(folder, entry) for entry in plan["candidates"]],
    )


def _traits(plan: dict[str, Any]) -> dict[str, Traits]:
    if "traits" in plan:
        return {name: Traits(**traits) for name, traits in plan["traits"].items()}
    # Format 1 had only models whose settings tell their traits.
    return {name: TrialSettings.from_stored(stored).traits for name, stored in plan["variants"].items()}


def trial_folder(folder: Path, identity: str) -> Path:
    return folder / "trials" / identity


def data_folder(folder: Path, manifest: dict[str, Any]) -> Path:
    times = f"-{manifest['times']}" if "times" in manifest else ""
    return folder / "data" / (manifest["fingerprint"][:16] + times)


def held_out_file(folder: Path, manifest: dict[str, Any]) -> Path:
    return data_folder(folder, manifest).with_suffix(".held-out.safetensors")


def read_plan(folder: Path) -> dict[str, Any] | None:
    remedy = "Move it away, or choose another --output. Run again, a sweep keeps its finished trials."
    return read_versioned(folder / PLAN, remedy)


def read_record(trial: Path) -> dict[str, Any] | None:
    return read_versioned(trial / RECORD)


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        raise Damaged(path) from None


def versioned(content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, default=np.generic.item)


def read_versioned(path: Path, *remedy: str) -> dict[str, Any] | None:
    """Reads one of our JSON files, less its format version, or gives None if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content.pop("format_version"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Damaged(path, *remedy) from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this pinsweep reads up to {FORMAT_VERSION}. "
            "Upgrade pinsweep."
        )
    return content


def read_curve(trial: Path) -> list[dict[str, float]]:
    try:
        # What follows the last newline is a row that is still being written, or was cut short.
        *lines, _ = (trial / CURVE).read_bytes().split(b"\n")
        return [json.loads(line) for line in lines]
    except FileNotFoundError:
        return []
    except ValueError:
        raise Damaged(trial / CURVE) from None


def _load_trial(folder: Path, entry: dict[str, Any]) -> Trial:
    path = trial_folder(folder, entry["identity"])
    # In this order, a trial that ends between the two looks is never taken for a pending one.
    running = _is_running(path)
    record = read_record(path) or {"status": "running" if running else "pending"}
    return Trial(folder=path, **entry, **record)


def _is_running(trial: Path) -> bool:
    try:
        return psutil.pid_exists(int((trial / RUNNING).read_text()))
    except (FileNotFoundError, ValueError):
        return False
