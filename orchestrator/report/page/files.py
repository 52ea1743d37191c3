"""Where a report's files go. It draws nothing, so that a sweep can check the place before any work."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import get_args

from data_pipeline.ownership import Owned, read_ledger, starts_with
from orchestrator.errors import UserError
from orchestrator.evaluation.config import Protocol
from orchestrator.report.study import Study
from orchestrator.storage.layout import FIGURES, PAGE

_BEGINNINGS = b"<!doctype html>", b"% Needs ", b"| Variant |", b"variant,", b"%PDF", b"\x89PNG"


def page_path(study: Study, output: str | Path | None) -> Path:
    """`output` is a folder or an .html file. A merged report never replaces a sweep's own by default."""
    if output is not None:
        return Path(output) if Path(output).suffix.lower() == ".html" else Path(output) / PAGE
    first, *others = (sweep.folder for sweep in study.sweeps)
    if not others:
        return first / PAGE
    name = "+".join(folder.resolve().name for folder in (first, *others))
    return first.resolve().parent / name[:100] / PAGE


def check_page(page: Path, protocols: list[str]) -> None:
    """Raises UserError if anything of the user's is in the way of a report on these protocols."""
    _owned(page).check([page.name, *_names(page, ["", *protocols[1:]])])


def write_files(page: Path, html: str, files: Mapping[str, str | bytes]) -> None:
    """`files` go in a folder beside the page, in place of those of an earlier report."""
    named, owned = {f"{page.stem}/{name}": content for name, content in files.items()}, _owned(page)
    owned.remove(set(_names(page, ["", *get_args(Protocol)])) - named.keys())
    owned.write(named | {page.name: html})


def _names(page: Path, protocols: Iterable[str]) -> list[str]:
    """Of the files for papers. The first protocol's have no suffix."""
    kinds = {"table": ("tex", "md", "csv")} | dict.fromkeys(FIGURES, ("pdf", "png"))
    return [
        f"{page.stem}/{stem}{protocol and f'-{protocol}'}.{extension}"
        for stem, extensions in kinds.items()
        for protocol in protocols
        for extension in extensions
    ]


def _owned(page: Path) -> Owned:
    def looks_ours(name: str) -> bool:
        return is_report and starts_with(page.parent / name, *_BEGINNINGS)

    is_report = page.is_file() and " · pinsweep</title>".encode() in page.read_bytes()
    # Beside a page that the ledger knows, a file that it does not know is the user's.
    is_report &= page.name not in read_ledger(page.parent)
    return Owned(page.parent, looks_ours, UserError)
