"""The `pinsweep` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from data_pipeline.errors import DataError
from orchestrator.commands.export import export
from orchestrator.commands.init import init
from orchestrator.commands.prepare import prepare
from orchestrator.commands.recommend import recommend
from orchestrator.commands.report import report
from orchestrator.commands.submit import submit
from orchestrator.commands.sweep import sweep
from orchestrator.commands.ui import ui
from orchestrator.credentials import redact
from orchestrator.errors import UserError

app = typer.Typer(
    help="Find out which graph recommender is better on your data, and whether the difference is noise.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show variables, and so credentials.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (init, prepare, sweep, submit, report, ui, recommend, export):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 if a trial failed, and 2 for a bad config or input."""
    # Most of a command's objects come from imports and stay, so looking for garbage is rarely worth it.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with exit_on_error():
        app(arguments, prog_name="pinsweep")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """What the user can mend ends a command with a message, and no traceback."""
    try:
        yield
    except (UserError, DataError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(redact(message), file=sys.stderr)
        sys.exit(2)
