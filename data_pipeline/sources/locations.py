"""Where data lives: named data sets, the cache, and users' paths. Cheap to import."""

import glob
import os
import re
from pathlib import Path

from data_pipeline.errors import DataError, suggestion
from data_pipeline.references import REFERENCE, Unset, concealed, revealed

MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens"

NAMED: dict[str, str] = {
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    "ml-20m": "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
    "ml-latest-small": "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
}
"""The sha256 of each official archive."""

# Up to the last `@`, as people type passwords with `@` and `/` in them.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:@]*:\S*|[^\s/?#]+)@")
_LOGIN_BY_REFERENCE = re.compile(rf"(([^:]*|{REFERENCE.pattern}):)?{REFERENCE.pattern}@")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s'\")]+")


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("PINSWEEP_CACHE") or user_cache_path("pinsweep")).expanduser().absolute()


def named_folder() -> Path:
    return Path(os.environ.get("PINSWEEP_DATA") or cache_folder() / "data").expanduser().absolute()


def is_url(location: str) -> bool:
    return "://" in location


def is_path(location: str) -> bool:
    """Of this machine. What a variable stands for is up to the machine that reads it."""
    return not (is_url(location) or REFERENCE.search(location))


def actual(key: str, location: str) -> str:
    """With the values of the variables that it names."""
    try:
        return revealed(location)
    except Unset as error:
        raise DataError(f"data.{key}: {error}") from None


def without_logins(text: str, mark: str = "") -> str:
    """Remove user names, passwords and queries from every URL in a text, or put `mark` in their place.

    Those that take their secret from a variable stay, with the reference for the value.
    """

    def login(found: re.Match[str]) -> str:
        return found[0] if _LOGIN_BY_REFERENCE.fullmatch(found[0]) else mark and f"{mark}@"

    def query(found: re.Match[str]) -> str:
        return found[0] if REFERENCE.search(found[0], len(found[1])) else found[1] + (mark and f"?{mark}")

    return _QUERY.sub(query, _USER_INFO.sub(login, concealed(text)))


def local_matches(location: str) -> list[Path]:
    """An existing path stands for itself, even if it has brackets. Any other is a glob."""
    path = Path(location).expanduser().absolute()
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return [path]
    root = next(parent for parent in path.parents if os.path.exists(parent))  # noqa: PTH110
    pattern = str(path.relative_to(root))
    return [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def check_exists(key: str, location: str) -> None:
    place = actual(key, location)
    if is_url(place) or local_matches(place):
        return
    path = Path(place).expanduser()
    choices = [*NAMED, "synthetic"] if key == "source" else []
    if os.access(path.parent, os.R_OK) and path.parent.is_dir():
        choices += [sibling.name for sibling in path.parent.iterdir()]
    remedy = suggestion(path.name, choices) or " Give a file, folder, glob or URL" + (
        f", `synthetic`, or one of {', '.join(NAMED)}." if key == "source" else "."
    )
    raise DataError(f"data.{key} is {location!r}, but there is no such file.{remedy}")
