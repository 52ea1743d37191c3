"""A prepared data set in memory: plain arrays that all trials share read-only."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Events:
    """One split, sorted by user and then in the order in which the events happened."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    time: NDArray[np.int64] | None = None
    """Nanoseconds since 1970, unless they were not loaded."""
    basket: NDArray[np.int32] | None = None
    """A rising number that the events of one basket share. None if every event is a basket of its own."""

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: np.ndarray | slice) -> "Events":
        columns: dict[str, Any] = {name: each[rows] for name, each in vars(self).items() if each is not None}
        return Events(**columns)


@dataclass(frozen=True)
class Tokens:
    """A categorical, multi-valued or text column. Row i holds `token[start[i]:start[i + 1]]`."""

    name: str
    start: NDArray[np.int64]
    token: NDArray[np.int32]
    size: int
    """Tokens lie in `range(size)`."""

    def matrix(self) -> "csr_array":
        from scipy.sparse import csr_array

        count = np.diff(self.start)
        parts = np.repeat(1 / count.clip(1), count), self.token, self.start
        return csr_array(parts, shape=(len(count), self.size), copy=True)

    def take(self, rows: np.ndarray) -> "Tokens":
        taken = self.matrix()[rows]
        return Tokens(self.name, taken.indptr.astype(np.int64), taken.indices.astype(np.int32), self.size)


@dataclass(frozen=True)
class Numbers:
    """A numeric or vector column, `[rows, width]`: finite, scaled for a model, zero where missing."""

    name: str
    values: NDArray[np.float32]

    def matrix(self) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array(self.values)

    def take(self, rows: np.ndarray) -> "Numbers":
        return Numbers(self.name, self.values[rows])


Feature = Tokens | Numbers


@dataclass(frozen=True)
class Dataset:
    """Every user in `val` or `test` has at least one event in `train`."""

    n_users: int
    n_items: int
    train: Events
    val: Events
    test: Events
    item_features: tuple[Feature, ...]
    user_features: tuple[Feature, ...]
    repeats: bool
    """Whether a user can have an item twice. If so, the history is not masked in rankings."""
    manifest: dict[str, Any]

    def without_times(self) -> Self:
        train, val, test = (replace(events, time=None) for events in (self.train, self.val, self.test))
        return replace(self, train=train, val=val, test=test)

    def with_digest_of_times(self) -> Self:
        """Adds `times` to the manifest. The fingerprint covers the order of the events, not their times."""
        digest = hashlib.sha256()
        for events in self.train, self.val, self.test:
            digest.update(b"" if events.time is None else events.time.data)
        return replace(self, manifest=self.manifest | {"times": digest.hexdigest()[:16]})

    def sample(self, most_users: int, most_items: int) -> "Dataset":
        """The commonest items and some of their users, numbered anew."""
        items = np.sort(np.argsort(-np.bincount(self.train.item, minlength=self.n_items))[:most_items])
        users = np.unique(self.train.user[np.isin(self.train.item, items)])
        users = users[:: -(-len(users) // most_users)]
        splits = []
        for events in self.train, self.val, self.test:
            kept = events[np.isin(events.user, users) & np.isin(events.item, items)]
            user, item = np.searchsorted(users, kept.user), np.searchsorted(items, kept.item)
            splits.append(replace(kept, user=user.astype(np.int32), item=item.astype(np.int32)))
        train, val, test = splits
        of_items = tuple(feature.take(items) for feature in self.item_features)
        of_users = tuple(feature.take(users) for feature in self.user_features)
        return Dataset(
            len(users), len(items), train, val, test, of_items, of_users, self.repeats, self.manifest
        )
