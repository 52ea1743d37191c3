"""Finds out, without importing MLflow or writing anything, whether the tracking address can be used.

MLflow's own client would add its tables to any database that it is shown, and migrate an older one.
"""

import os
import re
import shlex
import sqlite3
import threading
from concurrent.futures import Future
from contextlib import closing
from importlib import metadata, util
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.tracking.backend.location import database_path, is_server, is_sql, tracking_uri

PATIENCE_SECONDS = 3.0
_FIRST_TABLES = {"experiments", "runs", "tags", "metrics", "params"}
_VERSIONS = "SELECT version_num FROM alembic_version"
_ELSEWHERE = "set MLFLOW_TRACKING_URI to another store, such as sqlite:///pinsweep.db"


def check_store() -> str | None:
    """Raises UserError if the store can never take a sweep. If it only fails now, gives a line to show."""
    uri = tracking_uri()
    outcome: Future[None] = Future()

    def check() -> None:
        try:
            _check(uri)
            outcome.set_result(None)
        except Exception as error:  # Every driver and server fails in its own way.
            outcome.set_exception(error)

    # In a thread, as no one setting limits the wait for a name, a server and each driver's connection.
    threading.Thread(target=check, daemon=True).start()
    try:
        outcome.result(PATIENCE_SECONDS)
    except UserError:
        raise
    except Exception as error:
        cause = explain(error) if outcome.done() else "it did not answer in time"
        return (
            f"MLflow at {redact(uri)} cannot be reached: {cause.rstrip('.?')}. Training goes on, and the "
            "runs follow when it is back. If it stays away, check MLFLOW_TRACKING_URI."
        )
    return None


def check_schema(uri: str) -> None:
    """Raises UserError for a database whose tables MLflow would change on opening it, or could not read."""
    tables, versions = _read_schema(uri) if is_sql(uri) else (set(), set())
    if not versions and tables <= {"alembic_version"}:
        return
    if not tables >= _FIRST_TABLES:
        raise _refusal(uri, "is a database of something other than MLflow, and was left alone")
    known, latest = _schema_versions()
    if versions == latest:
        return
    installed = f"MLflow {metadata.version('mlflow')}"
    if not versions <= known:
        raise _refusal(uri, f"was made by a newer release than {installed}", "upgrade MLflow")
    address = shlex.quote(uri) if redact(uri) == uri else '"$MLFLOW_TRACKING_URI"'
    raise _refusal(
        uri,
        f"is older than {installed}. It was not migrated, as the release that made it could then not open it",
        f"back it up and run `mlflow db upgrade {address}`",
    )


def explain(error: BaseException) -> str:
    """The innermost cause, as "Connection refused" says more than the four errors wrapped around it."""
    if isinstance(error, UserError):
        return str(error)
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return " ".join(redact(str(error) or type(error).__name__).split())[:300]


def _check(uri: str) -> None:
    if is_server(uri):
        _check_server(uri)
    elif is_sql(uri):
        check_schema(uri)
        if database := database_path(uri):
            _check_writable(uri, database.resolve())
    elif not _is_other_store(uri):
        raise _refusal(uri, "is neither a server (http://host:5000) nor a database (sqlite:///mlflow.db)")


def _check_server(uri: str) -> None:
    import requests

    try:
        answer = requests.get(f"{uri.rstrip('/')}/health", timeout=PATIENCE_SECONDS, allow_redirects=False)
    except requests.exceptions.InvalidURL:
        raise _refusal(uri, "has no valid host and port") from None
    except requests.exceptions.SSLError:
        return  # Certificates, like logins, are a matter of MLflow's own settings.
    if answer.status_code == 404 or answer.status_code >= 500:
        # That may be the wrong server, but a proxy says the same while the right one is down.
        raise ConnectionError(f"the address answers {answer.status_code} {answer.reason}")


def _check_writable(uri: str, database: Path) -> None:
    """SQLite writes a journal beside the file."""
    folder = next(folder for folder in database.parents if folder.exists())
    if not folder.is_dir():
        raise _refusal(uri, f"cannot be made, as {folder} is a file")
    for path in (folder, database):
        if path.exists() and not os.access(path, os.W_OK):
            raise _refusal(uri, f"cannot be written, as {path} is read-only", "mend the permissions")


def _is_other_store(uri: str) -> bool:
    """Databricks, a plug-in's store, or the folders of old, which MLflow now takes only on request."""
    scheme = uri if uri == "databricks" else urlsplit(uri).scheme
    if scheme in ("", "file"):
        return os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
    return scheme == "databricks" or scheme in metadata.entry_points(group="mlflow.tracking_store").names


def _read_schema(uri: str) -> tuple[set[str], set[str]]:
    """The tables, and the versions that Alembic has noted."""
    if (database := database_path(uri)) is None:
        return _read_through_sqlalchemy(uri)
    if not database.exists():
        return set(), set()
    try:
        with closing(sqlite3.connect(database)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            noted = connection.execute(_VERSIONS) if "alembic_version" in tables else ()
            return tables, {version for (version,) in noted}
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise
        raise _refusal(uri, f"cannot be read ({error})", f"move {database.resolve()} away") from None


def _read_through_sqlalchemy(uri: str) -> tuple[set[str], set[str]]:
    import sqlalchemy

    try:
        engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        raise _refusal(uri, f"needs the driver {error.name}", "install it") from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise _refusal(
            uri, "is no address of a database. That is written as in sqlite:///mlflow.db"
        ) from None
    if engine.name == "sqlite" and engine.url.database in (None, "", ":memory:"):
        raise _refusal(uri, "names no file, so nothing would be kept")
    with engine.connect() as connection:
        tables = set(sqlalchemy.inspect(connection).get_table_names())
        noted = connection.scalars(sqlalchemy.text(_VERSIONS)) if "alembic_version" in tables else ()
        return tables, set(noted)


def _schema_versions() -> tuple[set[str], set[str]]:
    """All that the installed MLflow knows, and its latest. Alembic would import MLflow to tell."""
    spec = util.find_spec("mlflow")
    assert spec and spec.origin
    scripts = Path(spec.origin).parent.glob("store/db_migrations/versions/*.py")
    text = "\n".join(script.read_text("utf-8") for script in scripts)
    known, earlier = (
        set(re.findall(r"[\"'](\w+)[\"']", " ".join(re.findall(rf"^{name}\b.*=(.*)", text, re.MULTILINE))))
        for name in ("revision", "down_revision")
    )
    return known, known - earlier


def _refusal(uri: str, fault: str, remedy: str = "") -> UserError:
    ways = f"Either {remedy}, or {_ELSEWHERE}" if remedy else f"Please {_ELSEWHERE}"
    return UserError(f"The MLflow store {redact(uri)} {fault}. {ways}.")
