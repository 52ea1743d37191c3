"""Recognise the user, item, time, rating and title columns by their names."""

import re
from collections.abc import Iterable, Sequence

from data_pipeline.errors import DataError, listed, shown, suggestion
from data_pipeline.readers.table import Table

_ID = "(id|uuid|key|no|nr|number|code|idx|index)"
_USER = (
    "(user|customer|cust|client|member|visitor|shopper|buyer|reviewer|account|listener|reader|player|viewer)"
)
_ITEM = (
    "(item|product|prod|movie|film|article|book|song|track|video|game|content|business|listing|anime|news)"
)
_EVENT = "(event|order|invoice|purchase|transaction|review|rating|click|unixreview|unix|created)"
# Times of something other than the event. Durations, such as watch_time, match no pattern at all.
OTHER_TIME = "birth|release|(?<!as)sign|regist|join|publish|expir|ship|deliver|updat|modifi|(?<!down)load"

# Columns that match one pattern are equally likely. A later pattern counts only if no earlier one matches.
PATTERNS = {
    "user": (f"{_USER}{_ID}?|uid", f"(session|visit|device|person|author|profile){_ID}?|{_USER}name|email"),
    "item": (
        f"{_ITEM}{_ID}|iid|sku(id)?|stockcode|(parent)?asin|isbn",
        _ITEM,
        f"(artist|album|page|post|venue|recipe|course|app){_ID}?|{_ITEM}(name|title)",
        f"{_ITEM}{_ID}?s|skus",
    ),
    "time": (
        f"{_EVENT}?(time|timestamp|datetime|date|ts|epoch)(utc|s|ms|us|ns)?|tdat|{_EVENT}at",
        f"(?!.*({OTHER_TIME})).*(timestamp|datetime|date|edat|edon)|when",
    ),
    "rating": (f"{_ITEM}?(rating|stars|score|overall)", ".*rating", "feedback|vote|liked?|thumbs?"),
    "hour": (".*(hour|hr|hourofday)",),
    "minute": (".*minute|min",),
    "basket": (f"(invoice|order|basket|cart|transaction|receipt|bill|purchase)({_ID}|num)?",),
    "quantity": (f"({_ITEM}|order)?(quantity|qty|units)(ordered|sold)?",),
    "history": (
        f"{_ITEM}{_ID}?(list|seq|sequence|history)|(hist|history|past|previous){_ITEM}{_ID}?s|history",
    ),
    "title": (f"{_ITEM}?(title|name)", "description"),
}


def plain(name: str) -> str:
    """`User ID`, `user_id`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def candidates(role: str, names: Sequence[str]) -> list[str]:
    for pattern in PATTERNS[role]:
        if found := [name for name in names if re.fullmatch(pattern, plain(name))]:
            return found
    return []


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    return [name for name in names if plain(name) and plain(name) == plain(wanted)]


def choose(table: Table, role: str, wanted: str | None, key: str, ignored: Sequence[str] = ()) -> str:
    """The one column that has a role. `wanted` is the value of the config's `key`."""

    def among(names: Iterable[str]) -> list[str]:
        if wanted:
            return matching(wanted, list(names))
        return candidates(role, [name for name in names if not any(matching(no, [name]) for no in ignored)])

    found = [wanted] if wanted in table.fields else among(table.names) or among(table.folders)
    if len(found) == 1:
        return found[0]
    where, have = table.file.label, f"Its columns are {listed(filter(None, [*table.names, *table.folders]))}."
    if found:
        raise DataError(f"{where} has several likely {role} columns: {listed(found)}. Name one in {key}.")
    if wanted:
        hint = suggestion(wanted, table.names)
        raise DataError(f"{key} names {shown(wanted)}, but {where} has no such column. {have}{hint}")
    remedy = f"Name it in {key}"
    if role == "time":
        remedy += ", or set that to false if the rows are in time order. A list such as [day, hour] works too"
    elif table.format == "delimited":
        remedy += f". If the file has no header row, list its columns in {table.key}.header"
    raise DataError(f"{where} has no column whose name says that it is the {role}. {have} {remedy}.")


def names_a_code(name: str) -> bool:
    """Whether the digits in this column are labels, not amounts: `brand_id`, `imdbId`, `zip`, `year`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split()
    return bool(words) and (
        words[-1] in ("id", "code", "no", "key") or bool({"zip", "postcode", "year"} & {*words})
    )
