"""What we do in a SQLite store directly, as MLflow has no call for it or is too slow to import."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from orchestrator.tracking.backend.location import SWEEP_TAG, VIEW

_ARTIFACTS = "mlartifacts"
_OUR_ROOTS = f"""SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id)
    WHERE key = 'mlflow.sharedViewState.{VIEW}' AND artifact_location LIKE 'file:%/{_ARTIFACTS}'"""
_PLACES = {"experiments": "artifact_location", "runs": "artifact_uri", "logged_models": "artifact_location"}


def artifact_root(database: Path) -> Path:
    return database.resolve().parent / _ARTIFACTS


def follow_move(database: Path) -> None:
    """MLflow keeps absolute paths to artifacts. Mends those of our experiments after a move or a copy."""
    root = artifact_root(database)
    # A store that is empty or read-only can still be opened.
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database, timeout=20)) as store, store:
        for (old,) in store.execute(_OUR_ROOTS).fetchall():
            if old == root.as_uri():
                continue
            places = {
                (table, column, place): root.as_uri() + place.removeprefix(old)
                for table, column in _PLACES.items()
                for (place,) in store.execute(f"SELECT {column} FROM {table}")
                if f"{place}/".startswith(f"{old}/")
            }
            # If the database was moved alone, or an experiment is the user's, the old place still holds.
            if _exists(old) and not any(_exists(new) for new in places.values() if new != root.as_uri()):
                continue
            for (table, column, place), new in places.items():
                if _exists(new) or not _exists(place):
                    store.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [new, place])


def latest_experiment(database: Path) -> str | None:
    query = """SELECT experiment_id FROM runs JOIN tags USING (run_uuid)
        WHERE key = ? AND lifecycle_stage = 'active' ORDER BY start_time DESC"""
    try:
        with closing(sqlite3.connect(database)) as connection:
            row = connection.execute(query, [SWEEP_TAG]).fetchone()
    except sqlite3.Error:
        return None
    return str(row[0]) if row else None


def _exists(uri: str) -> bool:
    return Path(url2pathname(urlsplit(uri).path)).exists()
