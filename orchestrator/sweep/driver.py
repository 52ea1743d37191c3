"""Runs a sweep from its config to its report."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from data_pipeline.load import load
from data_pipeline.prepare import cached
from data_pipeline.sources.overlap import check_apart
from data_pipeline.summary import describe
from orchestrator.config import SweepConfig
from orchestrator.config.resolving import ConfigSource, check_sweep
from orchestrator.errors import UserError
from orchestrator.plugins.source import in_main
from orchestrator.report.page.files import check_page
from orchestrator.results import Sweep, load_sweep
from orchestrator.storage.layout import PAGE, TABLES
from orchestrator.storage.remote import local_copy, working_copy
from orchestrator.storage.store import Store
from orchestrator.storage.tables import results_table, write_tables
from orchestrator.sweep.plan import Plan
from orchestrator.sweep.preflight import check_against
from orchestrator.sweep.preparation import preparing
from orchestrator.sweep.progress import Progress
from orchestrator.sweep.scheduler import Scheduler
from orchestrator.sweep.signals import stoppable
from orchestrator.sweep.worker import Place, Worker
from orchestrator.tracking import Mirror, check_store
from orchestrator.tracking.backend.location import database_path, tracking_uri

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.cluster.session import Session


def run_sweep(
    config: ConfigSource,
    output: str | Path | None = None,
    overrides: Iterable[str] = (),
    only: Sequence[str] = (),
    quiet: bool = False,
    in_process: bool = False,
) -> "pd.DataFrame":
    """Runs or resumes a sweep as `pinsweep sweep` does, and gives a row per variant and seed.

    `config` is a path, a shipped study's name or a mapping. A failed trial is a row with that `status`.
    Bad settings raise UserError, and bad data DataError. With `in_process` no Ray is started: trials run
    one after the other in this process, and an exception in one is raised here, for the debugger.
    """
    only = [only] if isinstance(only, str) else only
    checked = check_sweep(config, overrides, only)
    sweep = execute(checked, output, only, Console(quiet=quiet), in_process=in_process)
    return results_table([trial for trial in sweep.trials if trial.ended]).to_pandas()


def execute(
    config: SweepConfig,
    output: str | Path | None,
    only: Sequence[str],
    console: Console,
    summary: bool = True,
    in_process: bool = False,
) -> Sweep:
    output, run = str(output or config.output), _Run(config, only, console, in_process)
    if not in_process:
        check_shippable(config, only)
    try:
        check_output(config, local_copy(output))
        if line := check_store():
            console.print(Text(line), soft_wrap=True)
        with stoppable(), working_copy(output, config.file) as store:
            run.run(store, summary)
    except OSError as error:
        if error is run.trial_error:
            raise
        raise UserError(
            f"Cannot write {error.filename or output}: {error.strerror or error}. Finished trials are "
            "intact. Free some space or mend the permissions, and run the same command again to resume."
        ) from error
    return load_sweep(store.folder)


def check_output(config: SweepConfig, folder: Path) -> None:
    """What opening the store does not look at: the inputs, and the report."""
    check_apart(config.data, folder, [*TABLES, "report/table.csv", "data/0/train/part-000000.parquet"])
    if database := database_path(tracking_uri()):
        check_apart(config.data, database.parent, [database.name, "mlartifacts/0/report/table.csv"])
    check_page(
        folder / PAGE, list(dict.fromkeys(each.evaluate.protocol for each in config.variants.values()))
    )


def check_shippable(config: SweepConfig, only: Sequence[str]) -> None:
    for name in only or config.variants:
        for plugin in filter(in_main, config.variants[name].plugins):
            raise UserError(
                f"variants.{name}: workers cannot import {plugin}, a class of this script or notebook. Move "
                "it to a module of its own, or pass in_process=True."
            )


def write_summaries(folder: Path, console: Console) -> None:
    """Writes the tables and the report, and shows the closing table."""
    from orchestrator.report import write_report
    from orchestrator.report.terminal import print_summary

    sweep = load_sweep(folder)
    write_tables(sweep)
    paths = {"Report": write_report([folder]), "Results": folder / "results.csv"}
    if sweep.candidates:
        paths["Search"] = folder / "search.csv"
    if any(trial.variant in sweep.variants for trial in sweep.candidates):
        paths["The winners as a plain config"] = folder / "config.yaml"
    print_summary(folder, console)
    for label, path in paths.items():
        console.print(Text(f"{label}: {path}"), soft_wrap=True)


def failures(sweep: Sweep, only: Sequence[str]) -> set[str]:
    """The variants with a failed trial, or with a search in which every candidate failed."""
    failed = {trial.variant for trial in sweep.trials if trial.status == "failed"}
    failed |= {trial.variant for trial in sweep.candidates} - sweep.variants.keys()
    return failed & set(only or failed)


class _Run:
    def __init__(self, config: SweepConfig, only: Sequence[str], console: Console, in_process: bool) -> None:
        self._config, self._only, self._console, self._in_process = config, only, console, in_process
        self._progress = Progress(console)
        self._ray = ExitStack()
        self._session: Session | None = None
        self.trial_error: BaseException | None = None

    def run(self, store: Store, summary: bool) -> None:
        self._output = store.folder.resolve()
        with self._ray:
            prepared = self._prepare(store)
            timed = any(settings.traits.timed for settings in self._config.examples())
            self._data = load(prepared).with_digest_of_times() if timed else load(prepared, times=False)
            manifest = self._data.manifest
            self._progress.say("\n".join(describe(manifest, self._config.columns_read(manifest))))
            store.keep_data(prepared, self._data)
            for path in store.repaired:
                self._progress.say(f"{path} was missing or damaged, so that part is made again.")
            plan = Plan(self._config, self._only, store, manifest)
            for variant, reason in plan.stale():
                self._progress.say(f"{variant} is trained again, as an upgrade changed its results: {reason}")
            check_against(self._config, plan.unfinished(), self._data)
            plan.write()
            scheduler = Scheduler(plan, self._progress)
            with Mirror(store.folder) as mirror:
                try:
                    with self._ray:
                        self._train(scheduler)
                except BaseException:
                    store.mark_all_idle()
                    with suppress(OSError):
                        write_tables(load_sweep(store.folder))
                    raise
                write_summaries(store.folder, self._console if summary else Console(quiet=True))
        for line in mirror.describe() if summary or mirror.problem else ():
            self._progress.say(line)

    def _prepare(self, store: Store) -> Path:
        if prepared := cached(self._config.data):
            return prepared
        self._progress.say(f"Preparing {self._config.data.public_source}")
        with preparing(self._config.data) as wait:
            # An output that exists may turn out to be finished, and then needs no Ray.
            if store.plan is None and not self._in_process:
                self._connect()
            return wait()

    def _connect(self) -> "Session":
        from orchestrator.cluster.capacity import allocate, machines
        from orchestrator.cluster.session import connect

        if self._session is None:
            self._session = self._ray.enter_context(connect(self._config))
            allocate(self._config.resources, machines(self._session.private), 1)
            import orchestrator.cluster.tuning  # noqa: F401  (slow, so best done while the data is prepared)
        return self._session

    def _train(self, scheduler: Scheduler) -> None:
        if scheduler.over:
            self._progress.say("Every trial is already done.")
            return
        if self._in_process:
            self._train_here(scheduler)
        else:
            self._train_on_ray(scheduler)

    def _train_here(self, scheduler: Scheduler) -> None:
        """Shows no live bar, which would draw over a debugger's prompt."""
        import torch

        resources = self._config.resources
        required = resources.gpus not in ("auto", 0)
        gpu = required or (resources.gpus == "auto" and torch.cuda.is_available())
        place = self._place(resources.cpus, gpu, required, nearby=True)
        scheduler.use(1, resources.most_stacked(gpu), nearby=True)
        self._progress.say(f"Training {scheduler.trials} trial{'s' * (scheduler.trials > 1)} in this process")
        while job := scheduler.start("here"):
            worker = Worker(job, self._data, place)
            while scheduler.deliver("here", worker.step()):
                pass
            if worker.error:
                self.trial_error = worker.error
                raise worker.error

    def _train_on_ray(self, scheduler: Scheduler) -> None:
        session = self._connect()
        from orchestrator.cluster.capacity import allocate, machines
        from orchestrator.cluster.tuning import run_on_tune

        resources, data, trials = self._config.resources, self._data, scheduler.trials
        allocation = allocate(resources, machines(session.private), trials)
        place = self._place(allocation.cpus, allocation.gpus > 0, resources.gpus != "auto", session.private)
        self._progress.say(f"Training {trials} trial{'s' * (trials > 1)} on {allocation}")
        with self._progress.live():
            run_on_tune(scheduler, data, place, allocation, session, self._progress.say)

    def _place(self, cpus: float, gpu: bool, required: bool, nearby: bool) -> Place:
        secrets = {name: os.environ[name] for name in self._config.secrets()}
        folders = tuple(map(str, self._config.plugins))
        return Place(max(int(cpus), 1), gpu, required, folders, secrets, self._output if nearby else None)
