"""Reads, sets and merges values in nested mappings, without changing the mappings given."""

from typing import Any

Key = tuple[str, ...]
MISSING: Any = object()


def lookup(tree: Any, key: Key) -> Any:
    for part in key:
        if not isinstance(tree, dict) or part not in tree:
            return MISSING
        tree = tree[part]
    return tree


def assign(tree: Any, key: Key, value: Any) -> Any:
    """A copy of `tree` with `value` at `key`. The value MISSING removes the key."""
    if not key:
        return value
    branch = tree if isinstance(tree, dict) and not is_searched(tree) else {}
    changed = {**branch, key[0]: assign(branch.get(key[0]), key[1:], value)}
    return {name: item for name, item in changed.items() if item is not MISSING}


def is_searched(value: Any) -> bool:
    return isinstance(value, dict) and ("grid" in value or "range" in value)


def merge(base: Any, over: Any) -> Any:
    """`over` laid on `base`."""
    if not (isinstance(base, dict) and isinstance(over, dict)) or is_searched(base) or is_searched(over):
        return over
    return {**base, **{key: merge(base.get(key), value) for key, value in over.items()}}
