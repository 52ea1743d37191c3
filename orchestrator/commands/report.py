"""`pinsweep report`: rebuilds the report from stored results."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    dirs: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Outputs of sweeps, finished or not. Several are merged."),
    ],
    output: Annotated[
        Path | None, typer.Option(help="A folder or an .html file. By default, the sweep's own folder.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="VARIANT", help="Compare with this variant instead of the first.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Judge by this metric, such as ndcg@10, mrr or val_hit_at_50."),
    ] = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Also deliver whatever MLflow lacks.")] = False,
) -> None:
    """Rebuild the verdicts, report.html and the tables and figures for papers, without training."""
    from rich.console import Console

    from orchestrator.report.page.files import page_path
    from orchestrator.report.page.render import write_page
    from orchestrator.report.study import load_study
    from orchestrator.report.terminal import print_verdicts
    from orchestrator.report.verdicts import judge
    from orchestrator.storage.layout import check_apart_from_data
    from orchestrator.tracking import Mirror

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    study = load_study(dirs)
    groups = judge(study, reference, metric)
    page = page_path(study, output)
    for sweep in study.sweeps:
        check_apart_from_data(sweep.folder, page.parent, f"{page.stem}/table.csv")
    write_page(study, groups, page)
    print_verdicts(study, groups, console)
    console.print(f"\nReport: {page}\nTables and figures: {page.with_suffix('')}")
    behind = False
    for sweep in study.sweeps if mlflow else ():
        with Mirror(sweep.folder) as mirror:
            pass
        console.print("\n".join(mirror.describe()))
        behind |= mirror.problem is not None
    if behind:
        raise typer.Exit(1)
