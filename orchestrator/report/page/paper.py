"""The table of results as LaTeX, Markdown and CSV."""

import re
from typing import Any

import pyarrow as pa
from pylatexenc.latexencode import unicode_to_latex

from orchestrator.report.page.grids import TextTable, seeds_of
from orchestrator.report.verdicts import Group, Verdict
from orchestrator.report.wording import NOTHING, probability, with_interval, with_margin
from orchestrator.storage.tables import csv_text

_MARKS = {"better": r"$^{\uparrow}$", "worse": r"$^{\downarrow}$"}
_SYMBOLS = str.maketrans({"−": "$-$", "±": r"\!$\pm$\!", "<": "$<$", NOTHING: "--"})


def markdown(group: Group) -> str:
    table = _table(group)
    lines = [
        [*table.headings, "Verdict"],
        [":--", *["--:"] * (len(table.headings) - 1), ":--"],
        *(
            [markdown_text(name), *figures, markdown_text(verdict.words)]
            for (name, *figures), verdict in zip(table.rows, group.verdicts, strict=True)
        ),
    ]
    body = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"{body}\n{_caption(group, markdown_text(group.reference.name))}\n"


def latex(group: Group) -> str:
    table = _table(group)
    rows = [
        # The braces keep a name that starts with [ or * from being read as part of the line break above.
        [
            f"{{{_latex_text(name)}}}{_MARKS.get(verdict.outcome, '')}",
            *(f.translate(_SYMBOLS) for f in figures),
        ]
        for (name, *figures), verdict in zip(table.rows, group.verdicts, strict=True)
    ]
    caption = _caption(group, "\0").replace("%", r"\%").replace("±", r"$\pm$")
    caption = caption.replace("\0", _latex_text(group.reference.name))
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption} $\uparrow$ is better and $\downarrow$ worse at the 5\% level.}}\medskip",
        rf"\begin{{tabular}}{{@{{}}l{'r' * (len(table.headings) - 1)}@{{}}}}",
        r"\toprule",
        " & ".join(table.headings).replace("%", r"\%") + r" \\",
        r"\midrule",
        *(" & ".join(cells) + r" \\" for cells in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def csv(group: Group) -> str:
    """Unrounded, with every metric."""
    return csv_text(pa.Table.from_pylist([_record(group, verdict) for verdict in group.verdicts]))


def _record(group: Group, verdict: Verdict) -> dict[str, Any]:
    variant = verdict.variant
    record = {
        "variant": variant.name,
        "protocol": group.protocol,
        "seeds": len(variant.done),
        "deterministic": not variant.traits.seeded,
        "reference": group.reference.name,
        "metric": group.metric.name,
        "verdict": verdict.words,
        **verdict.figures,
        "train_seconds": variant.train_seconds if variant.done else None,
    }
    evaluate = group.reference.evaluate
    for metric in dict.fromkeys([group.metric, *evaluate.metrics("test"), *evaluate.metrics("val")]):
        estimate = variant.estimate(metric)
        record[metric.name] = estimate.mean if estimate else None
        record[f"{metric.name}_margin"] = estimate.margin() if estimate and estimate.sources else None
    return record


def _table(group: Group) -> TextTable:
    metrics = group.headline_metrics
    rows = [
        [
            verdict.variant.name,
            seeds_of(verdict.variant),
            *(with_margin(verdict.variant.estimate(metric)) for metric in metrics),
            with_interval(verdict.difference),
            probability(verdict.p_holm),
        ]
        for verdict in group.verdicts
    ]
    return TextTable(
        ["Variant", "Seeds", *(m.short for m in metrics), "Difference [95% CI]", "p (Holm)"], rows
    )


def _caption(group: Group, reference: str) -> str:
    return (
        f"Mean ± 95% interval over seeds at the best validation epoch ({group.protocol} protocol). "
        f"Differences are in {group.metric.label}, against {reference}; their intervals and Holm-corrected "
        "p-values count both seed and user variation."
    )


def _latex_text(text: str) -> str:
    escaped = unicode_to_latex(" ".join(text.split()), unknown_char_policy="keep", unknown_char_warning=False)
    # TeX would set -- as a dash, and | as one too in its default font encoding.
    return re.sub(r"-(?=-)", "-{}", escaped).replace("|", r"\textbar{}")


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", " ".join(text.split()))
