"""Runs a sweep from its config to its report."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from data_pipeline.load import load
from data_pipeline.prepare import cached
from data_pipeline.summary import describe
from orchestrator.agenda import Agenda
from orchestrator.config import SweepConfig
from orchestrator.config.loading import ConfigSource
from orchestrator.errors import UserError
from orchestrator.outline import check_sweep, default_output
from orchestrator.plan import Plan
from orchestrator.preparation import preparing
from orchestrator.progress import Progress
from orchestrator.remote import working_copy
from orchestrator.results import Sweep, load_sweep
from orchestrator.signals import stoppable
from orchestrator.store import Store
from orchestrator.tables import results_table, write_tables
from orchestrator.tracking import Mirror
from orchestrator.worker import Place

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.cluster.session import Session


def run_sweep(
    config: ConfigSource,
    output: str | Path | None = None,
    overrides: Iterable[str] = (),
    only: Sequence[str] = (),
    quiet: bool = False,
) -> "pd.DataFrame":
    """Runs or resumes a sweep as `pinsweep sweep` does, and gives a row per variant and seed.

    `config` is a path, a shipped study's name or a mapping. A failed trial is a row with that `status`.
    Bad settings raise UserError, and bad data DataError.
    """
    only = [only] if isinstance(only, str) else only
    sweep = execute(check_sweep(config, overrides, only), output, only, Console(quiet=quiet))
    return results_table([trial for trial in sweep.trials if trial.ended]).to_pandas()


def execute(
    config: SweepConfig,
    output: str | Path | None,
    only: Sequence[str],
    console: Console,
    summary: bool = True,
) -> Sweep:
    output = str(output or default_output(config))
    try:
        with stoppable(), working_copy(output) as store:
            _Run(config, only, store, console).run(summary)
    except OSError as error:
        raise UserError(
            f"Cannot write {error.filename or output}: {error.strerror or error}. Finished trials are "
            "intact. Free some space or mend the permissions, and run the same command again to resume."
        ) from error
    return load_sweep(store.folder)


def write_summaries(folder: Path, console: Console) -> None:
    """Writes the tables and the report, and shows the closing table."""
    from orchestrator.report import write_report
    from orchestrator.report.summary import print_summary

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
    def __init__(self, config: SweepConfig, only: Sequence[str], store: Store, console: Console) -> None:
        self._config, self._only, self._store, self._console = config, only, store, console
        self._progress = Progress(console)
        self._ray = ExitStack()
        self._session: Session | None = None

    def run(self, summary: bool) -> None:
        store = self._store
        with self._ray:
            prepared = self._prepare()
            self._data = load(prepared)
            self._progress.say("\n".join(describe(self._data.manifest)))
            store.keep_data(prepared, self._data)
            plan = Plan(self._config, self._only, store, self._data.manifest)
            plan.write()
            agenda = Agenda(plan, self._progress)
            with Mirror(store.folder) as mirror:
                try:
                    with self._ray:
                        self._train(agenda)
                except BaseException:
                    store.mark_all_idle()
                    with suppress(OSError):
                        write_tables(load_sweep(store.folder))
                    raise
                write_summaries(store.folder, self._console if summary else Console(quiet=True))
        for line in mirror.describe() if summary or mirror.problem else ():
            self._progress.say(line)

    def _prepare(self) -> Path:
        if prepared := cached(self._config.data):
            return prepared
        self._progress.say(f"Preparing {self._config.data.public_source}")
        with preparing(self._config.data) as wait:
            # An output that exists may turn out to be finished, and then needs no Ray.
            if self._store.plan is None:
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

    def _train(self, agenda: Agenda) -> None:
        if agenda.over:
            self._progress.say("Every trial is already done.")
            return
        session = self._connect()
        from orchestrator.cluster.capacity import allocate, machines
        from orchestrator.cluster.tuning import run_agenda

        resources, data, trials = self._config.resources, self._data, agenda.trials
        allocation = allocate(resources, machines(session.private), trials)
        place = Place(
            max(int(allocation.cpus), 1),
            allocation.gpus > 0,
            resources.gpus != "auto",
            session.plugin_folders,
        )
        self._progress.say(f"Training {trials} trial{'s' * (trials > 1)} on {allocation}")
        with self._progress.live():
            run_agenda(agenda, data, place, allocation, session, self._progress.say)
