"""The ranges and grids within a variant's settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from orchestrator.config.messages import Invalid, Problem, validate
from orchestrator.config.nested import Key, assign, is_searched, lookup
from orchestrator.training.settings import TrialSettings
from sampling.config import Config

Point = dict[str, Any]
"""A value for each dimension, by dotted key."""


class Grid(Config):
    """Search among these values."""

    grid: tuple[JsonValue, ...] = Field(min_length=1, max_length=100, description="The values to try.")

    @property
    def probes(self) -> tuple[Any, ...]:
        return self.grid


class Range(Config):
    """Search between two numbers."""

    range: tuple[int | float, int | float] = Field(description="The lowest and the highest value.")
    log: bool = Field(False, description="Draw evenly on a logarithmic scale.")

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        low, high = self.range
        if low >= high:
            raise ValueError(f"the range [{low}, {high}] is empty. Write [lowest, highest].")
        if self.log and low <= 0:
            raise ValueError(f"a log range cannot start at {low}. Start above 0.")
        return self

    @property
    def probes(self) -> tuple[Any, ...]:
        return self.range


@dataclass(frozen=True)
class Space:
    raw: dict[str, Any]
    """The variant's merged settings, with the ranges and grids in place."""
    dimensions: dict[str, Grid | Range]

    def settings(self, point: Point) -> TrialSettings:
        """Raises Invalid if the values do not go together."""
        raw = self.raw
        for key, value in point.items():
            raw = assign(raw, tuple(key.split(".")), value)
        return validate(TrialSettings, raw)

    def nearby(self, point: Point) -> Iterator[Point]:
        """The points that have the values of `point`, and leave the first corner in at most one more."""
        corner = {key: dimension.probes[0] for key, dimension in self.dimensions.items()}
        yield corner | point
        for key, dimension in self.dimensions.items():
            if key not in point:
                yield from (corner | {key: value} | point for value in dimension.probes[1:])

    def example(self, point: Point) -> TrialSettings:
        """Valid settings with the values of `point`. Some pairs of values may be refused and others not."""
        refusals = []
        for candidate in self.nearby(point):
            try:
                return self.settings(candidate)
            except Invalid as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def examples(self) -> list[TrialSettings]:
        """Settings that between them have every grid value and both ends of every range."""
        points = [{key: value} for key, each in self.dimensions.items() for value in each.probes]
        return [self.example(point) for point in points or [{}]]


def find_space(raw: dict[str, Any]) -> Space:
    """Checks a variant's merged settings. Those with nothing to search give a space without dimensions."""
    dimensions = {
        ".".join(key): validate(Grid if "grid" in value else Range, value, key)
        for key, value in _searched(raw)
    }
    for name in dimensions:
        if name.partition(".")[0] == "evaluate" and name != "evaluate.score":
            text = " cannot be searched, as the candidates must be measured alike. Give one value."
            raise Invalid(Problem(tuple(name.split(".")), text))
    space = Space(raw, dimensions)
    space.examples()
    kept = {}
    for name, dimension in dimensions.items():
        key = tuple(name.split("."))
        if not _matters(space, name):
            raw = assign(raw, key, dimension.probes[0])
            continue
        example = space.example({name: dimension.probes[0]})
        if isinstance(dimension, Range) and isinstance(lookup(example.model_dump(), key), float):
            # [0, 1] for a probability does not mean whole numbers.
            dimension = Range(range=(float(dimension.range[0]), float(dimension.range[1])), log=dimension.log)
        kept[name] = dimension
    return Space(raw, kept)


def _matters(space: Space, name: str) -> bool:
    """A range of learning rates in the defaults, for one, means nothing to a counting baseline."""
    first, *others = space.dimensions[name].probes
    for point in space.nearby({name: first}):
        try:
            if any(space.settings(point | {name: value}) != space.settings(point) for value in others):
                return True
        except Invalid:
            return True
    return False


def _searched(raw: dict[str, Any], within: Key = ()) -> Iterator[tuple[Key, dict[str, Any]]]:
    for name, value in raw.items():
        if is_searched(value):
            yield (*within, name), value
        elif isinstance(value, dict):
            yield from _searched(value, (*within, name))
