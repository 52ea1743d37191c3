"""Turns Ctrl-C and SIGTERM into one exception, at moments when it is safe to raise it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


@contextmanager
def stoppable() -> Iterator[None]:
    """The first signal raises Stopped. Later ones are ignored, so that the cleaning up is not cut short."""
    caught = []

    def stop(number: int, _: Any) -> None:
        caught.append(number)
        if len(caught) == 1:
            raise Stopped(number)

    with _handled_by(stop):
        yield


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
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in STOPS if in_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
