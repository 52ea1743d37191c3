"""Decides how many seeds share a trainer."""

import heapq
import math
from dataclasses import replace

from orchestrator.plan import Task

SHARED_COST = 1.0
"""The part of a step that stacked seeds share, in units of the part that each seed adds."""


def group(tasks: list[Task], workers: int, most: int) -> list[Task]:
    """Large groups do the least work, and small ones keep all workers busy. Takes the fastest size."""
    choices = ([part for task in tasks for part in split(task, size)] for size in range(most, 0, -1))
    best = min(choices, key=lambda parts: _duration(parts, workers))
    return sorted(best, key=lambda task: (not task.settings.deterministic, -len(task.identities)))


def split(task: Task, size: int) -> list[Task]:
    """Into nearly equal groups of at most `size` seeds."""
    trials = list(task.identities.items())
    count = math.ceil(len(trials) / (size if task.settings.stackable else 1))
    return [replace(task, identities=dict(trials[first::count])) for first in range(count)]


def _duration(tasks: list[Task], workers: int) -> float:
    costs = [SHARED_COST + len(task.identities) for task in tasks if not task.settings.deterministic]
    ends = [0.0] * workers
    for cost in sorted(costs, reverse=True):
        heapq.heapreplace(ends, ends[0] + cost)
    return max(ends)
