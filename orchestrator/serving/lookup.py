"""Finds the dense indices of the ids that a user gives."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_pipeline.errors import BadRow, listed, shown
from data_pipeline.readers.ids import as_ids
from orchestrator.errors import UserError

Id = str | int


class Names:
    def __init__(self, role: str, ids: Sequence[str], titles: Sequence[str] = ()) -> None:
        self.role, self.ids, self.titles = role, ids, titles

    def __contains__(self, id: object) -> bool:
        return id in self._index

    def indices(self, ids: Iterable[Id]) -> NDArray[np.int32]:
        """Raises UserError for an unknown id: leaving it out would quietly answer another question."""
        if isinstance(ids, str):
            raise UserError(f"{shown(ids)} is one text. Give a list of {self.role} ids.")
        given = list(map(str, ids))
        found = [self._index[id] if id in self._index else self._index.get(_tidy(id)) for id in given]
        if None in found:
            unknown = list(dict.fromkeys(id for id, at in zip(given, found, strict=True) if at is None))
            raise UserError(
                f"The model knows no {self.role} {listed(unknown, 5)}. {self._advice(unknown[0])}"
            )
        return np.array(found, np.int32)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {id: at for at, id in enumerate(self.ids)}

    def _advice(self, id: str) -> str:
        wanted = id.strip().casefold()
        if alike := [own for own in self.ids if own.casefold().lstrip("0") == wanted.lstrip("0") and wanted]:
            return f"Did you mean {shown(alike[0])}?"
        if len(wanted) > 2 and not wanted.isdecimal():
            for at, title in enumerate(self.titles):
                if wanted in title.casefold():
                    return f"Give ids, not titles: {shown(title)} is {shown(self.ids[at])}."
        remedy = {
            "user": "For someone new, give the items that they have had.",
            "item": "A new item needs its features, through --new-items.",
        }
        return f"It has {len(self.ids):,} {self.role}s, such as {listed(self.ids[:3])}. {remedy[self.role]}"


def _tidy(id: str) -> str:
    """As preparation would have stored it: trimmed, in one Unicode form, and 7 for 7.0."""
    try:
        return as_ids(pa.array([id]), "id")[0][0].as_py()
    except (BadRow, UnicodeError):
        return id
