"""The closing table of a sweep, for the terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.report.notices import notices
from orchestrator.report.page.grids import seeds_of
from orchestrator.report.study import Study, load_study
from orchestrator.report.verdicts import Group, judge
from orchestrator.report.wording import probability, with_interval, with_margin

_STYLES = {"better": "bold blue", "worse": "bold dark_orange"}


def print_summary(folder: str | Path, console: Console) -> None:
    study = load_study([folder])
    print_verdicts(study, judge(study), console)


def print_verdicts(study: Study, groups: list[Group], console: Console) -> None:
    # Everything goes in as Text: Rich would read brackets in a plain string as markup.
    for group in map(Group.for_reading, groups):
        console.print(_table(group))
        console.print(Text(group.headline, style="bold"), soft_wrap=True)
        console.print(Text(group.tally), soft_wrap=True)
        for verdict in group.verdicts[1:]:
            line = Text.assemble(
                f"  {verdict.variant.name}: ", (verdict.words, _STYLES.get(verdict.outcome, ""))
            )
            if verdict.p_holm is not None:
                p = probability(verdict.p_holm)
                line.append(
                    f"  {with_interval(verdict.difference)}, p {'< ' + p[1:] if '<' in p else '= ' + p}",
                    "dim",
                )
            console.print(line, soft_wrap=True)
    for notice in notices(study, groups):
        console.print(Text.assemble(("Warning: ", "bold yellow"), notice), soft_wrap=True)


def _table(group: Group) -> Table:
    metrics = list(dict.fromkeys([group.metric.on("val"), *group.headline_metrics]))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption_justify="left")
    table.caption = "Mean ± 95% interval over seeds, at the best validation epoch."
    table.add_column("variant", overflow="fold")
    for heading in ["seeds", *(f"{metric.split} {metric.short}" for metric in metrics)]:
        table.add_column(heading, justify="right", no_wrap=True)
    for variant in group.variants:
        cells = [variant.name, seeds_of(variant), *(with_margin(variant.estimate(m)) for m in metrics)]
        table.add_row(*map(Text, cells))
    return table
