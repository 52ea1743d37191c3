"""The `data` section of a config."""

import codecs
import re
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from data_pipeline.sources.locations import (
    NAMED,
    check_exists,
    is_path,
    local_matches,
    without_logins,
)

FeatureKind = Literal["category", "tags", "text", "number", "vector"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _moment(value: Any) -> Any:
    """YAML gives dates as objects. As text they survive a round trip through JSON."""
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        try:
            datetime.fromisoformat(value)
        except ValueError:
            raise ValueError("write a time as 2024-01-31, 2024-01-31T12:00:00+01:00 or a number") from None
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("name an encoding such as utf-8, cp1252, latin-1 or utf-16") from None


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if not text or re.search(r'["\r\n]', text):
        raise ValueError("a separator is one or more characters, without quotes and line breaks")
    return text


def _time_format(text: str) -> str:
    if text not in ("s", "ms", "us", "ns", "days", "spreadsheet") and "%" not in text:
        raise ValueError("give s, ms, us, ns, days, spreadsheet or a pattern such as '%d/%m/%Y %H:%M'")
    return text


def _cells(value: Any) -> Any:
    """Values as a file has them. YAML reads a bare NULL as nothing, and 0 as a number."""
    if isinstance(value, str | int | float):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    spellings = (["NULL", "null", "Null"] if each is None else [each] for each in value)
    return [str(each) if isinstance(each, int | float) else each for own in spellings for each in own]


def _for_both_roles(value: Any) -> Any:
    return {"user": value, "item": value} if isinstance(value, str | int | list | tuple) else value


def _named(default: str) -> BeforeValidator:
    def fill(value: Any) -> Any:
        if isinstance(value, str):
            return {"name": value}
        return {"name": default, **value} if isinstance(value, dict) else value

    return BeforeValidator(fill)


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[int | FiniteFloat | str, BeforeValidator(_moment)]
Location = Annotated[
    str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v), Field(min_length=1)
]
Cells = Annotated[tuple[str, ...], BeforeValidator(_cells)]
Share = Annotated[float, Field(gt=0, lt=1)]
Separator = Annotated[str, AfterValidator(_separator)]


def _check_order(early: Moment | None, late: Moment | None, problem: str) -> None:
    if isinstance(early, str) and isinstance(late, str):
        if instant(early) >= instant(late):
            raise ValueError(problem)
    elif isinstance(early, int | float) and isinstance(late, int | float) and early >= late:
        raise ValueError(problem)


class Text(Section):
    """How a text file is written."""

    separator: Separator | None = Field(None, description="Between fields. Default: recognised.")
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(None, description="Default: UTF-8.")
    quoted: bool | None = Field(
        None, description='Whether " encloses fields. Default: yes, except with `::`.'
    )
    header: tuple[str, ...] | None = Field(None, description="Column names, for a file that has none.")


class Columns(Section):
    user: str | None = Field(None, description="The column of user ids. Default: recognised by name.")
    item: str | None = Field(None, description="The column of item ids. Default: recognised by name.")
    time: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=6)] | Literal[False] | None = Field(
        None,
        description="The column of times, a list such as `[day, hour]`, or false if rows are in time order.",
    )
    rating: str | None = Field(None, description="The column that `min_rating` looks at.")
    basket: str | None = Field(None, description="A column, such as the invoice, that joins a user's events.")
    ignore: Cells = Field((), description="Columns that are never recognised as anything.")


class MissingIds(Section):
    """Values that stand for no id, such as `NULL` or `0`. A plain list holds for users and items."""

    user: Cells | None = Field(None, description="In the user column. Default: judged from the other ids.")
    item: Cells | None = Field(None, description="In the item column. Default: judged from the other ids.")


class FeatureConfig(Section):
    kind: FeatureKind = Field(description="How the column becomes a model input.")
    separator: Separator | None = Field(None, description="Between tags. Default: any of `|`, `;` and `,`.")


class SideTable(Text):
    source: Location = Field(description="A file, folder, glob or URL with one row per item or user.")
    id: str | None = Field(None, description="The column of ids. Default: recognised by name.")
    title: str | None = Field(None, description="The column shown beside recommended items.")
    features: dict[str, Annotated[FeatureConfig, _short_for("kind")]] | None = Field(
        None, description="Column: category, tags, text, number or vector. Default: judged from the values."
    )


class Bounds(Section):
    min: FiniteFloat | None = Field(None, description="The least number that is kept.")
    max: FiniteFloat | None = Field(None, description="The greatest number that is kept.")

    @model_validator(mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if isinstance(value, dict) and not (value and value.keys() <= {"min", "max"}):
            raise ValueError("give `min`, `max` or both, or a list of values")
        return value

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` must not be greater than `max`")
        return self


class Filters(Section):
    keep: dict[str, Bounds | Cells] = Field(
        {}, description="Column: the values, or the `min` and `max`, of the rows to keep."
    )
    min_rating: FiniteFloat | None = Field(None, description="Drop events with a lower rating.")
    since: Moment | None = Field(None, description="Drop events before this time.")
    until: Moment | None = Field(None, description="Drop events at or after this time.")
    min_user_events: PositiveInt = Field(1, description="Drop users with fewer events (iterated k-core).")
    min_item_events: PositiveInt = Field(1, description="Drop items with fewer events (iterated k-core).")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        _check_order(self.since, self.until, "`since` must be earlier than `until`")
        return self


class LastSplit(Section):
    """Each user's last basket is for testing, and the one before it for validation."""

    name: Literal["last"] = "last"
    ordered: ClassVar[bool] = True


class TimeSplit(Section):
    """The same two cut-offs for all users."""

    name: Literal["time"] = "time"
    val: Moment = Field(description="Validation starts at this time, or after this share of the events.")
    test: Moment = Field(description="The test period starts at this time, or after this share.")
    ordered: ClassVar[bool] = True

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        _check_order(self.val, self.test, "`val` must be earlier than `test`")
        return self


class RandomSplit(Section):
    """Each user's baskets are dealt out at random. At least one stays in train."""

    name: Literal["random"] = "random"
    val: Share = Field(0.1, description="The share of each user's baskets for validation.")
    test: Share = Field(0.2, description="The share for testing.")
    ordered: ClassVar[bool] = False

    @model_validator(mode="after")
    def _leaves_training(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("`val` and `test` are the shares to hold out, and must add up to less than 1")
        return self


class FileSplit(Section):
    """`data.source` holds the training events, and other sources the rest."""

    name: Literal["files"] = "files"
    val: Share | Location = Field(
        0.1, description="The validation events, or the share of each user's training baskets to take."
    )
    test: Location = Field(description="The test events.")
    ordered: bool = Field(True, description="Refuse files in which a user's held-out event is not the later.")


AnySplit = LastSplit | TimeSplit | RandomSplit | FileSplit


class Synthetic(Section):
    users: int = Field(600, ge=10, le=10_000_000, description="Users to generate.")
    items: int = Field(300, ge=20, le=10_000_000, description="Items to generate.")
    events: int = Field(20, ge=4, le=1_000, description="Mean events per user, before repeats are dropped.")
    communities: PositiveInt = Field(6, description="Groups of users who share a part of the catalogue.")
    seed: NonNegativeInt = Field(0, description="Seeds the generator.")

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.items < 2 * self.communities:
            raise ValueError("each community needs at least two items: lower `communities`")
        if self.users * self.events > 50_000_000:
            raise ValueError("`users` times `events` is at most 50 million")
        return self


class DataConfig(Text):
    source: Location = Field(
        description="A named data set, `synthetic`, or a folder, archive, file, glob or URL."
    )
    columns: Columns = Columns()
    time_format: Annotated[str, AfterValidator(_time_format)] | None = Field(
        None, description="s, ms, us, ns, days, spreadsheet or a strptime pattern. Default: recognised."
    )
    missing_ids: Annotated[MissingIds, BeforeValidator(_for_both_roles)] = Field(
        MissingIds(), description="Values that stand for no user or item."
    )
    items: Annotated[SideTable | None, _short_for("source")] = Field(None, description="Item features.")
    users: Annotated[SideTable | None, _short_for("source")] = Field(None, description="User features.")
    filters: Filters = Filters()
    repeats: Literal["first", "keep"] = Field(
        "first", description="Count only a user's first event with an item, or keep them all."
    )
    split: Annotated[AnySplit, Field(discriminator="name"), _named("last")] = LastSplit()
    ties: Literal["auto", "together", "file", "random"] = Field(
        "auto",
        description="A user's events at one time are a basket, or are put in an order. `auto` is `together`, "
        "except that named data sets and logs without times keep their order.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds random splits and the order of equal times.")
    synthetic: Synthetic = Field(Synthetic(), description="The size of `source: synthetic`.")
    scheduler: str | None = Field(None, description="A dask.distributed scheduler's address. Default: local.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        timed = self.split.name == "time" or (self.filters.since, self.filters.until) != (None, None)
        if self.columns.time is False and timed:
            raise ValueError("time cut-offs and time filters need a time column, but columns.time is false")
        if self.columns.basket and not self.together:
            raise ValueError(f"columns.basket keeps events together, and ties is {self.ties}. Remove one")
        return self

    @property
    def together(self) -> bool:
        """Whether a user's events at one time are a basket."""
        if self.ties != "auto":
            return self.ties == "together"
        return bool(self.columns.basket) or self.source not in (*NAMED, "synthetic")

    @property
    def public_source(self) -> str:
        """The source without passwords and signed queries, for manifests, logs and reports."""
        return without_logins(self.source)

    def locations(self) -> dict[str, str]:
        """Every file, folder, glob or URL that this config names, by its key under `data`."""
        found = {} if self.source in (*NAMED, "synthetic") else {"source": self.source}
        if isinstance(self.split, FileSplit):
            found |= {"split.val": self.split.val} if isinstance(self.split.val, str) else {}
            found |= {"split.test": self.split.test}
        sides = {"items.source": self.items, "users.source": self.users}
        return found | {key: side.source for key, side in sides.items() if side}

    def check(self) -> None:
        """Raise DataError if a local source is missing. Reads nothing."""
        for key, location in self.locations().items():
            check_exists(key, location)

    def anchored(self, folder: Path) -> Self:
        """A copy with absolute paths. A relative one starts at `folder`, or else at the working folder."""
        absolute = {}
        for key, location in self.locations().items():
            if is_path(location):
                paths = [str(root / Path(location).expanduser()) for root in (folder.absolute(), Path.cwd())]
                absolute[key] = next(filter(local_matches, paths), paths[0])
        return self.relocated(absolute)

    def public(self) -> dict[str, Any]:
        """These settings as JSON, with no passwords and no signed queries in their URLs."""
        clean = {key: without_logins(location) for key, location in self.locations().items()}
        return self.relocated(clean).model_dump(mode="json")

    def relocated(self, settings: dict[str, Any]) -> Self:
        """A copy in which some of `locations()`, or any other dotted keys, are replaced."""
        values = self.model_dump()
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            (values[section] if section else values)[name] = value
        return self.model_validate(values)
