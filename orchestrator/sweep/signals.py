"""Turns Ctrl-C and SIGTERM into one exception, at moments when it is safe to raise it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = (signal.SIGINT, signal.SIGTERM)
CLEANING_SECONDS = 10.0


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal raises Stopped. An impatient second one is ignored, so that cleaning up is not cut short."""
    caught: list[tuple[int, float]] = []

    def stop(number: int, _: Any) -> None:
        if not caught or time.monotonic() - caught[-1][1] > CLEANING_SECONDS:
            caught.append((number, time.monotonic()))
            raise Stopped(number)

    with _handled_by(stop):
        try:
            yield
        except KeyboardInterrupt:
            # Ray replaces the exception with a plain one.
            raise Stopped(caught[0][0] if caught else signal.SIGINT) from None


@contextmanager
def deferred() -> Iterator[None]:
    """Holds signals back until the block is over, and undoes any handler that the block installs."""
    caught: list[int] = []
    try:
        with _handled_by(lambda number, _: caught.append(number)):
            yield
    finally:
        if caught:
            signal.raise_signal(caught[0])


@contextmanager
def shielding_children() -> Iterator[None]:
    """Processes started in the block never hear these signals.

    `timeout`, Slurm and systemd signal every process at once, and a driver whose Ray has died first hangs.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in STOPS if in_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
