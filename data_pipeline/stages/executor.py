"""Run batches of tasks on Dask: local threads, or an existing cluster.

A cluster that loses a worker runs its tasks again, perhaps while the first run still goes on. So a task
deletes nothing, writes only to `fresh` paths, and returns them.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import dask
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import Task
from rich.console import Console
from rich.progress import Progress, SpinnerColumn

from data_pipeline.errors import DataError
from data_pipeline.sources.locations import actual, without_logins

T = TypeVar("T")

MOST_THREADS = 8  # Each holds a chunk in memory.


def fresh(folder: Path) -> Path:
    return folder / uuid.uuid4().hex


class DaskExecutor:
    def __init__(self, progress: Progress, pool: Executor, client: Any = None) -> None:
        self._progress, self._pool, self._client = progress, pool, client

    def map(
        self,
        label: str,
        function: Callable[..., T],
        jobs: Sequence[tuple[Any, ...]],
        inputs: Sequence[Sequence[Path]] = (),
    ) -> list[T]:
        """`function(*job)` for each job, in their order. A job's `inputs` go once it cannot run again."""
        bar = self._progress.add_task(label, total=len(jobs))
        name = f"{function.__name__}-{uuid.uuid4().hex}"
        keys = [(name, number) for number in range(len(jobs))]
        graph = {key: Task(key, _Call(function, job)) for key, job in zip(keys, jobs, strict=True)}
        spent = dict(zip(keys, inputs, strict=False))

        def ended(key: Any, *_: Any) -> None:
            self._progress.advance(bar)
            for path in spent.pop(key, ()):
                path.unlink()

        try:
            if not self._client:
                return self._on_threads(graph, ended)
            results = self._on_cluster(graph, lambda: self._progress.advance(bar))
            self.discard(path for paths in inputs for path in paths)
            return results
        finally:
            self._progress.remove_task(bar)

    def discard(self, paths: Iterable[Path]) -> None:
        """Delete files whose readers have all ended, while the next tasks start."""
        for path in paths:
            self._pool.submit(path.unlink)

    def _on_threads(self, graph: dict[Any, Task], advance: Callable[..., None]) -> list[Any]:
        after_each_task = (None, None, None, advance, None)
        return list(dask.threaded.get(graph, list(graph), pool=self._pool, callbacks=[after_each_task]))

    def _on_cluster(self, graph: dict[Any, Task], advance: Callable[..., None]) -> list[Any]:
        from distributed import KilledWorker, as_completed

        futures = self._client.get(graph, list(graph), sync=False)
        for _ in as_completed(futures, loop=self._client.loop):
            advance()
        try:
            return self._client.gather(futures)
        except (KilledWorker, CancelledError) as error:
            raise DataError(
                f"The Dask cluster lost a task: {error} Give each worker thread 500 MB."
            ) from None


class _Call:
    """Hides a job's arguments from Dask, which would search them for keys and hash them."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> Any:
        return self.function(*self.arguments)


@contextmanager
def executor(address: str | None, scratch: Path) -> Iterator[DaskExecutor]:
    console = Console(stderr=True)
    with ExitStack() as stack:
        client = stack.enter_context(_connect(address, scratch)) if address else None
        columns = SpinnerColumn(), *Progress.get_default_columns()
        progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        # Our own pool, so that no task still writes when a failed run's files are removed.
        pool = ThreadPoolExecutor(dask.config.get("num_workers", None) or min(CPU_COUNT, MOST_THREADS))
        yield DaskExecutor(stack.enter_context(progress), stack.enter_context(pool), client)


@contextmanager
def _connect(address: str, scratch: Path) -> Iterator[Any]:
    from distributed import Client

    place = f"data.scheduler is {without_logins(address)!r}"
    try:
        client = Client(actual("scheduler", address), set_as_default=False)
    except (OSError, ValueError):
        raise DataError(
            f"{place}, but no Dask scheduler answers there. Start one, or remove the key."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise DataError(
                f"{place}, but that cluster has had no workers for a minute. Start some."
            ) from None
        try:
            blind = [worker for worker, sees in client.run(_sees, str(scratch)).items() if not sees]
        except ImportError:
            raise DataError(
                f"{place}, but pinsweep is not installed on its workers. Install it there."
            ) from None
        if blind:
            raise DataError(
                f"{place}, but its worker {blind[0]} cannot see {scratch.parent}. Put the output (or "
                "PINSWEEP_CACHE) on a file system that all workers share."
            )
        yield client


def _sees(folder: str) -> bool:
    return Path(folder).is_dir()
