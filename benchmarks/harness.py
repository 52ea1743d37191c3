"""Time two implementations in turns, so that a drift in the machine's speed hits both."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil


@dataclass
class Timing:
    """Seconds for one unit of work in each round, and the most memory that was held meanwhile."""

    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass(frozen=True)
class Comparison:
    name: str
    ours: Timing
    peer: Timing | None = None
    peer_name: str = ""


@contextmanager
def timed(timing: Timing, units: float = 1) -> Iterator[None]:
    """Add one round to `timing`. Memory is the resident size of this process and its children."""
    me, done = psutil.Process(), threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            with suppress(psutil.Error):
                held = sum(process.memory_info().rss for process in (me, *me.children(recursive=True)))
                timing.peak_bytes = max(timing.peak_bytes, held)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        yield
        timing.seconds.append((time.perf_counter() - began) / units)
    finally:
        done.set()
        watcher.join()
    timing.peak_bytes = max(timing.peak_bytes, me.memory_info().rss)


def compare(
    name: str,
    ours: Callable[[], object],
    peer: Callable[[], object] | None = None,
    peer_name: str = "",
    *,
    units: tuple[float, float] = (1, 1),
    rounds: int = 3,
    warm_up: bool = True,
) -> Comparison:
    """`units` says how many steps, items or the like one call of each side does."""
    result = Comparison(name, Timing(), Timing() if peer else None, peer_name)
    sides = [(ours, result.ours, units[0])]
    if peer and result.peer:
        sides.append((peer, result.peer, units[1]))
    if warm_up:
        for run, _, _ in sides:
            run()
    for _ in range(rounds):
        for run, timing, count in sides:
            with timed(timing, count):
                run()
    return result


def describe(timing: Timing) -> str:
    middle = timing.median
    scale, unit = (1, "s") if middle >= 1 else (1e3, "ms") if middle >= 1e-3 else (1e6, "µs")
    spread = (max(timing.seconds) - min(timing.seconds)) / middle / 2
    return f"{middle * scale:7.3g} {unit:2} ±{spread:4.0%} {timing.peak_bytes / 1e9:4.1f} GB"


def show(result: Comparison) -> None:
    line = f"{result.name:52} {describe(result.ours)}"
    if result.peer:
        ratio = result.peer.median / result.ours.median
        line += f" | {ratio:5.2f}× {result.peer_name:11} {describe(result.peer)}"
    print(line, flush=True)
