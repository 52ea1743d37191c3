"""Writes report.html, and the tables and figures for papers in a folder beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from data_pipeline.atomic import write_atomically
from orchestrator.errors import UserError
from orchestrator.report import wording
from orchestrator.report.notices import notices
from orchestrator.report.page import figures, grids, paper
from orchestrator.report.page.canvas import Canvas, Palette, house_style
from orchestrator.report.slices import Slices, slice_results
from orchestrator.report.study import Study
from orchestrator.report.verdicts import Group

PAGE = "report.html"
_FIGURES = {
    "differences": figures.differences,
    "hit_by_epoch": figures.hit_by_epoch,
    "hit_by_k": figures.hit_by_k,
    "quality_by_time": figures.quality_by_time,
    "training": figures.training,
}
_TABLES = {"tex": paper.latex, "md": paper.markdown, "csv": paper.csv}


def page_path(study: Study, output: str | Path | None) -> Path:
    """`output` is a folder or an .html file. A merged report never replaces a sweep's own by default."""
    if output is not None:
        return Path(output) if Path(output).suffix.lower() == ".html" else Path(output) / PAGE
    first, *others = (sweep.folder for sweep in study.sweeps)
    if not others:
        return first / PAGE
    name = "+".join(folder.resolve().name for folder in (first, *others))
    return first.resolve().parent / name[:100] / PAGE


def write_page(study: Study, groups: list[Group], page: Path) -> Path:
    files: dict[str, str | bytes] = {}
    with house_style():
        sections = [
            _section(study, group, f"-{group.protocol}" if place else "", files)
            for place, group in enumerate(groups)
        ]
    environment = Environment(
        loader=PackageLoader("orchestrator.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    folder = page.with_suffix("")
    html = environment.get_template("page.html").render(
        study=study,
        sections=sections,
        notices=notices(study, groups),
        card=grids.data_card(study, groups),
        searches=[search for sweep in study.sweeps for search in grids.searches(sweep)],
        folder=folder.name,
        tables=grids,
        say=wording,
        most_variants=figures.MOST_VARIANTS,
    )
    try:
        for stale in _our_files(folder):
            if stale.name not in files:
                stale.unlink()
        for name, content in files.items():
            write_atomically(folder / name, content)
        write_atomically(page, html)
    except (NotADirectoryError, FileExistsError, IsADirectoryError, PermissionError) as error:
        raise UserError(
            f"Cannot write {error.filename}: {error.strerror}. Choose another --output."
        ) from None
    return page


def _section(study: Study, group: Group, suffix: str, files: dict[str, str | bytes]) -> dict[str, Any]:
    """Adds a group's files to `files`, and gives what the template needs."""
    for extension, render in _TABLES.items():
        files[f"table{suffix}.{extension}"] = render(group)
    group = group.for_reading()
    slices, drawings = slice_results(study, group), {}
    for name, canvas in _canvases(group, slices):
        if canvas is not None:
            picture = canvas.picture()
            files[f"{name}{suffix}.pdf"], files[f"{name}{suffix}.png"] = picture.pdf, picture.png
            drawings[name] = picture.svg
    return {"group": group, "drawings": drawings, "slices": slices}


def _canvases(group: Group, slices: list[Slices]) -> Iterator[tuple[str, Canvas | None]]:
    palette = Palette(group)
    for name, draw in _FIGURES.items():
        yield name, draw(group, palette)
    yield "slices", figures.by_slice(group, palette, slices)


def _our_files(folder: Path) -> list[Path]:
    """What an earlier report may have left. Anything else in the folder is the user's."""
    kinds = {"table": _TABLES} | dict.fromkeys([*_FIGURES, "slices"], ("pdf", "png"))
    return [
        path
        for stem, extensions in kinds.items()
        for suffix in ("", *(f"-{protocol}" for protocol in grids.PROTOCOLS))
        for extension in extensions
        if (path := folder / f"{stem}{suffix}.{extension}").exists()
    ]
