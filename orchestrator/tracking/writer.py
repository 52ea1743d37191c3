"""Brings MLflow's runs into line with the planned ones, writing only what is missing."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from orchestrator.credentials import redact
from orchestrator.report.wording import setting
from orchestrator.results import Sweep
from orchestrator.tracking import edits
from orchestrator.tracking.artifacts import Artifacts, report_files
from orchestrator.tracking.backend.connection import connect, open_experiment
from orchestrator.tracking.backend.location import SWEEP_TAG
from orchestrator.tracking.edits import FILES, KEY, NAME, PARENT, REPORT
from orchestrator.tracking.runs import BEST, Row, Run
from orchestrator.tracking.view import experiment_tags

_SUPERSEDED = "superseded"
_EPOCHS = "written_epochs"
# MLflow stores this many points in one transaction. An epoch is never split across two.
_BATCH = 1000


@dataclass
class Held:
    """What MLflow has for a run."""

    id: str
    start: int
    status: str
    tags: dict[str, str]
    described: bool = False
    latest: Row = field(default_factory=dict)
    """The last point of each metric. That of `_EPOCHS` says how much of the curve is there."""
    end: int | None = None
    """The start plus the time spent on the curve, so that a late delivery shows the true duration."""
    settled: bool = False
    """Whether the run has ended, and its curve was found whole."""


class Writer:
    """Discard it after any error: a request that failed may yet have been carried out."""

    def __init__(self, uri: str, sweep: Sweep) -> None:
        self.name, self.sweep_id = sweep.name, sweep.id
        self.client = connect(uri)
        self.experiment_id = open_experiment(self.client, sweep.name, sweep.id, experiment_tags(sweep))
        self.dataset = _dataset(sweep)
        self.held: dict[str, Held] = {}
        self._read()

    def update(self, run: Run) -> None:
        held = self.held.get(run.key)
        tags = run.tags | {
            NAME: run.name,
            PARENT: run.parent and self.held[run.parent].id,
            _SUPERSEDED: None,
        }
        if not (held and held.settled and held.status == run.status and not _other_best(held, run)):
            curve = run.curve()
            if held and (_other_best(held, run) or _other_curve(held, run, curve)):
                # Logged points cannot be withdrawn, so a run with wrong ones is replaced.
                self._retire(held, run.params.keys())
                held = self._create(run, tags, edits.inheritance(held.tags))
            held = held or self._create(run, tags, {})
            self._describe(held, run)
            self._log(held, run, curve)
            held.end = held.start + _elapsed(curve[-1] if curve else {})
        self._tag(held, tags)
        if held.status != run.status:
            self._end(held, run.status)
        held.settled = run.status != "RUNNING"

    def close(self, planned: set[str]) -> None:
        """End the runs that are still open, and mark those that the sweep no longer has."""
        for key, held in self.held.items():
            if held.status == "RUNNING":
                self._end(held, "KILLED")
            if key not in planned and _SUPERSEDED not in held.tags:
                self._tag(held, _superseded(held))

    def attach_report(self, run: Run) -> None:
        if run.report is None:
            return
        held, files = self.held[run.key], report_files(run.report)
        digest = edits.digest(b"".join(name.encode() + path.read_bytes() for name, path in files.items()))
        if held.tags.get(REPORT) != digest:
            artifacts = Artifacts(self.client, held.id, held.tags)
            for name, path in files.items():
                artifacts.put(name, path)
            self._tag(held, {REPORT: digest, FILES: json.dumps(artifacts.ledger)})

    def _read(self) -> None:
        runs, token = [], None
        while True:
            ours = f"tags.`{SWEEP_TAG}` = '{self.sweep_id}'"
            page = self.client.search_runs([self.experiment_id], ours, max_results=200, page_token=token)
            runs += [
                Held(
                    r.info.run_id,
                    r.info.start_time,
                    r.info.status,
                    r.data.tags,
                    bool(r.data.params),
                    r.data.metrics,
                )
                for r in page
            ]
            if not (token := page.token):
                break
        for held in sorted(runs, key=lambda held: -len(held.latest)):
            # A request to create a run can time out and still arrive, after its repeat.
            if self.held.setdefault(held.tags[KEY], held) is not held:
                self._retire(held, ())

    def _retire(self, held: Held, params: Iterable[str]) -> None:
        """Deletes a run, unless the user has added to it. Then it stays, under a key that no plan has."""
        if held.status == "RUNNING":
            self._end(held, "KILLED")
        if self._is_users_too(held, set(params)):
            self._tag(held, _superseded(held) | {KEY: f"{held.tags[KEY]}/{held.id}"})
        else:
            self.client.delete_run(held.id)

    def _is_users_too(self, held: Held, params: set[str]) -> bool:
        data = self.client.get_run(held.id).data
        held.tags = data.tags
        times = {held.start, *(point.timestamp for point in self.client.get_metric_history(held.id, _EPOCHS))}
        children = self.client.search_runs([self.experiment_id], f"tags.`{PARENT}` = '{held.id}'")
        if (
            edits.has_own_edits(held.tags)
            or data.params.keys() - params
            or any(point.timestamp not in times for point in data.to_proto().metrics)
            or any(KEY not in child.data.tags for child in children)
        ):
            return True
        try:
            return not Artifacts(self.client, held.id, held.tags).all_ours()
        except Exception:  # They often live in another store, whose failure must cost no metric.
            return True

    def _create(self, run: Run, tags: edits.Wanted, inherited: dict[str, str]) -> Held:
        ours = edits.changes({}, {**tags, SWEEP_TAG: self.sweep_id, KEY: run.key})
        present = {key: value for key, value in ours.items() if value} | inherited
        info = self.client.create_run(self.experiment_id, tags=present).info
        self.held[run.key] = Held(info.run_id, info.start_time, info.status, present)
        return self.held[run.key]

    def _describe(self, held: Held, run: Run) -> None:
        if not held.described and run.params:
            # The parameters go last, as they are the sign that both are there.
            self.client.log_inputs(held.id, [self.dataset])
            self.client.log_batch(
                held.id, params=[Param(*each) for each in run.params.items()], synchronous=True
            )
            held.described = True

    def _log(self, held: Held, run: Run, curve: list[Row]) -> None:
        # Times come from the curve, not the clock. So late points keep their spacing, and MLflow drops
        # a batch that arrives twice.
        groups = [
            _points(_logged(row), held.start + _elapsed(row), int(row["epoch"]))
            for row in curve[int(held.latest.get(_EPOCHS, 0)) :]
        ]
        groups.append(_points({k: v for k, v in run.best.items() if k not in held.latest}, held.start, 0))
        batches: list[list[Metric]] = [[]]
        for points in groups:
            if len(batches[-1]) + len(points) > _BATCH:
                batches.append([])
            batches[-1] += points
        for batch in filter(None, batches):
            self.client.log_batch(held.id, batch, synchronous=True)
            held.latest |= {point.key: point.value for point in batch}

    def _tag(self, held: Held, tags: edits.Wanted) -> None:
        if not edits.changes(held.tags, tags):
            return
        # The user may have been at work since we last looked.
        held.tags = self.client.get_run(held.id).data.tags
        changes = edits.changes(held.tags, tags)
        for key in [key for key, value in changes.items() if not value]:
            self.client.delete_tag(held.id, key)
            del held.tags[key]
        if written := {key: value for key, value in changes.items() if value}:
            self.client.log_batch(held.id, tags=[RunTag(*each) for each in written.items()], synchronous=True)
            held.tags |= written

    def _end(self, held: Held, status: str) -> None:
        self.client.set_terminated(held.id, status, held.end)
        held.status = status


def _superseded(held: Held) -> dict[str, str]:
    name = held.tags.get(NAME, "").removesuffix(" (superseded)")
    return {_SUPERSEDED: "true", NAME: f"{name} (superseded)"}


def _other_best(held: Held, run: Run) -> bool:
    """Whether MLflow has final figures that no longer hold, as when a variant gains a seed."""
    return any(
        not _same(value, run.best.get(name)) for name, value in held.latest.items() if name.startswith(BEST)
    )


def _other_curve(held: Held, run: Run, curve: list[Row]) -> bool:
    """Whether MLflow has points of another attempt. A resumed trial on a GPU need not retrace its steps."""
    epochs = int(held.latest.get(_EPOCHS, 0))
    if epochs > len(curve):
        return run.status == "FINISHED"
    row = _logged(curve[epochs - 1]) if epochs else {}
    return any(
        math.isfinite(value) and not _same(value, held.latest.get(name)) for name, value in row.items()
    )


def _logged(row: Row) -> Row:
    """Times are left to the timestamps: they alone differ when a resumed trial repeats an epoch."""
    kept = {name: value for name, value in row.items() if name != "epoch" and not name.endswith("_seconds")}
    return kept | {_EPOCHS: row["epoch"]}


def _same(a: float, b: float | None) -> bool:
    return b is not None and math.isclose(a, b, rel_tol=1e-9)


def _points(row: Row, timestamp: int, step: int) -> list[Metric]:
    return [
        Metric(name, float(value), timestamp, step) for name, value in row.items() if math.isfinite(value)
    ]


def _elapsed(row: Row) -> int:
    return round(1000 * (row.get("train_seconds", 0) + row.get("eval_seconds", 0)))


def _dataset(sweep: Sweep) -> DatasetInput:
    manifest = sweep.manifest
    source = redact(setting(manifest["source"]))
    profile = {"num_rows": sum(manifest["rows"].values())}
    profile |= {key: manifest[key] for key in ("users", "items", "rows", "dropped")}
    dataset = Dataset(
        name=source.rstrip("/").rpartition("/")[2][:200] or "data",
        digest=manifest["fingerprint"][:16],
        source_type="local",
        source=json.dumps({"uri": source}),
        profile=json.dumps(profile),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])
