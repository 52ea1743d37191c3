"""The report's figures. Each gives None if the sweep has nothing to show in it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from orchestrator.evaluation.config import SPLITS, Metric
from orchestrator.report.page.canvas import BLUE, INK, ORANGE, Canvas, Palette, short
from orchestrator.report.slices import Slices
from orchestrator.report.study import Variant
from orchestrator.report.verdicts import Group

MOST_VARIANTS = 40
"""Beyond this, figures keep those best on validation. The tables hold all."""
_MOST_POINTS = 400
_OUTCOMES = {"better": (BLUE, "^"), "worse": (ORANGE, "v"), "no detectable difference": ("#5f6670", "o")}


def differences(group: Group, palette: Palette) -> Canvas | None:
    drawn = _drawn(group)
    rows = [(v, v.difference) for v in group.verdicts if v.difference and v.variant in drawn]
    if not rows:
        return None
    rows.sort(key=lambda row: row[1].mean)
    canvas = Canvas(palette, 0.75 + 0.24 * max(len(rows), 2))
    panel = canvas.panels[0, 0]
    panel.axvline(0, color=INK, linewidth=1)
    for y, (verdict, difference) in enumerate(rows):
        colour, marker = _OUTCOMES.get(verdict.outcome, ("#5f6670", "x"))
        ends = [difference.mean + side * difference.margin() for side in (-1, 0, 1)]
        panel.plot(ends, [y] * 3, color=colour, marker=marker, markevery=[1], markersize=6, linewidth=2)
        place = panel.get_yaxis_transform()
        panel.text(1.015, y, verdict.outcome, color=colour, va="center", transform=place)
    panel.set_yticks(range(len(rows)), [short(verdict.variant.name) for verdict, _ in rows])
    panel.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    panel.set(ylim=(-0.6, len(rows) - 0.4))
    panel.set_xlabel(f"Difference in {group.metric.label} from {short(group.reference.name)}")
    panel.spines["left"].set_visible(False)
    return canvas


def hit_by_epoch(group: Group, palette: Palette) -> Canvas | None:
    evaluate = group.reference.evaluate
    ks = sorted(sorted(evaluate.k, key=lambda k: (k != evaluate.main_k, k))[:4])
    if not any(variant.curves(f"val_hit_at_{evaluate.main_k}").size for variant in _trained(group)):
        return None
    canvas = Canvas(palette, 5.2, 2, len(ks), sharex=True, sharey="col")
    for row, split in enumerate(SPLITS):
        for column, k in enumerate(ks):
            panel, metric = canvas.panels[row, column], Metric(split, "hit", k)
            _curves(canvas, panel, group, metric.name)
            for variant in _drawn(group):
                if not variant.traits.iterative and (estimate := variant.estimate(metric)):
                    style = palette.style(variant) | {"marker": ""}
                    panel.axhline(estimate.mean, gid=canvas.tag(variant), **style)
            panel.set(title=metric.title, xlabel="Epoch" if row else None)
    canvas.legend()
    return canvas


def training(group: Group, palette: Palette) -> Canvas | None:
    titles = {"loss": "Training loss", "restart": "Restart probability used", "walks": "Walks per item used"}
    names = [name for name in titles if any(variant.curves(name).size for variant in _trained(group))]
    if not names:
        return None
    canvas = Canvas(palette, 2.9, 1, len(names))
    for panel, name in zip(canvas.panels.flat, names, strict=True):
        _curves(canvas, panel, group, name)
        panel.set(title=titles[name], xlabel="Epoch")
    canvas.legend()
    return canvas


def hit_by_k(group: Group, palette: Palette) -> Canvas | None:
    variants = [variant for variant in _drawn(group) if variant.done]
    if not variants:
        return None
    top = max(20, *(variant.evaluate.k[-1] for variant in variants))
    ks = np.unique(np.geomspace(1, top, 40).round())
    canvas = Canvas(palette, 3.3, 1, 2, sharey=True)
    for panel, split in zip(canvas.panels.flat, SPLITS, strict=True):
        for variant in variants:
            places = (np.sort(judged.places) for judged in variant.judged(split))
            hits = [each.searchsorted(ks, side="right") / max(len(each), 1) for each in places]
            canvas.line(panel, variant, ks, np.array(hits))
        _logarithmic(panel)
        panel.set(title=f"{SPLITS[split].capitalize()} Hit@K", xlabel="K")
    canvas.panels[0, 0].set_ylim(bottom=0)
    canvas.legend()
    return canvas


def quality_by_time(group: Group, palette: Palette) -> Canvas | None:
    points = {v: estimate for v in _drawn(group) if (estimate := v.estimate(group.metric))}
    if not points:
        return None
    canvas = Canvas(palette, 3.3)
    panel = canvas.panels[0, 0]
    seconds = {variant: max(variant.train_seconds, 0.01) for variant in points}
    for variant, estimate in points.items():
        style = palette.style(variant) | {"linestyle": "-", "markevery": [1], "markersize": 7}
        ends = [estimate.mean + side * estimate.margin() for side in (-1, 0, 1)]
        panel.plot([seconds[variant]] * 3, ends, gid=canvas.tag(variant), **style)
    trained = [seconds[variant] for variant in points if variant.traits.iterative]
    if trained and max(trained) > 20 * min(trained):
        _logarithmic(panel)
    else:
        panel.set_xlim(-0.02 * max(seconds.values()), 1.05 * max(seconds.values()))
    panel.set(title=group.metric.title, xlabel="Seconds of training per seed")
    canvas.legend()
    return canvas


def by_slice(group: Group, palette: Palette, slices: list[Slices]) -> Canvas | None:
    variants = [variant for variant in _drawn(group) if variant.done]
    if not variants:
        return None
    canvas = Canvas(palette, 3.5, 1, 2)
    titles = ("item popularity", "history length")
    for panel, each, title in zip(canvas.panels.flat, slices, titles, strict=True):
        places = np.arange(len(each.labels), dtype=np.float64)
        for variant in variants:
            canvas.line(panel, variant, places, each.means[variant])
        ticks = [f"{label}\nn = {n:,}" for label, n in zip(each.labels, each.sizes, strict=True)]
        panel.set_xticks(places, ticks, fontsize=8)
        panel.set(title=f"{each.metric.title} by {title}", xlabel=each.axis)
        panel.set_ylim(bottom=-0.02 * panel.get_ylim()[1])
    canvas.legend()
    return canvas


def _drawn(group: Group) -> list[Variant]:
    return list(dict.fromkeys([group.reference, *group.ranked]))[:MOST_VARIANTS]


def _trained(group: Group) -> list[Variant]:
    return [variant for variant in _drawn(group) if variant.traits.iterative]


def _curves(canvas: Canvas, panel: Axes, group: Group, name: str) -> None:
    for variant in _trained(group):
        values = variant.curves(name)
        if epochs := values.shape[1]:
            kept = np.unique(np.linspace(0, epochs - 1, _MOST_POINTS).round().astype(int))
            canvas.line(panel, variant, kept + 1.0, values[:, kept])
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1))


def _logarithmic(panel: Axes) -> None:
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.xaxis.set_minor_locator(NullLocator())
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
