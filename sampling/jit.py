"""Compiles a function with Numba, and keeps the result on disk wherever that can be written."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the install nor the home folder can be written.
            return njit(**options)(function)

    return decorate
