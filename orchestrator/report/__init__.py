"""Turns stored results into verdicts, tables, figures and a page. Nothing here trains."""

from collections.abc import Sequence
from pathlib import Path


def write_report(
    dirs: Sequence[str | Path],
    output: str | Path | None = None,
    *,
    reference: str | None = None,
    metric: str | None = None,
) -> Path:
    """Write report.html for one sweep or several, with the files for papers in report/ beside it."""
    from orchestrator.report.page.files import page_path
    from orchestrator.report.page.render import write_page
    from orchestrator.report.study import load_study
    from orchestrator.report.verdicts import judge

    study = load_study(dirs)
    return write_page(study, judge(study, reference, metric), page_path(study, output))
