"""Writes report.html, and the tables and figures for papers in a folder beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.report import wording
from orchestrator.report.notices import notices
from orchestrator.report.page import figures, grids, paper
from orchestrator.report.page.canvas import Canvas, Palette, house_style
from orchestrator.report.page.files import check_page, write_files
from orchestrator.report.slices import Slices, slice_results
from orchestrator.report.study import Study
from orchestrator.report.verdicts import Group

_FIGURES = {
    "differences": figures.differences,
    "hit_by_epoch": figures.hit_by_epoch,
    "hit_by_k": figures.hit_by_k,
    "quality_by_time": figures.quality_by_time,
    "training": figures.training,
}
_TABLES = {"tex": paper.latex, "md": paper.markdown, "csv": paper.csv}


def write_page(study: Study, groups: list[Group], page: Path) -> Path:
    files: dict[str, str | bytes] = {}
    check_page(page, [group.protocol for group in groups])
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
    html = environment.get_template("page.html").render(
        study=study,
        sections=sections,
        notices=notices(study, groups),
        card=grids.data_card(study, groups),
        searches=[search for sweep in study.sweeps for search in grids.searches(sweep)],
        folder=page.stem,
        tables=grids,
        say=wording,
        most_variants=figures.MOST_VARIANTS,
    )
    write_files(page, html, files)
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
