"""The look that all figures share, and their files."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.report.statistics import Floats, margins
from orchestrator.report.study import Variant
from orchestrator.report.verdicts import Group

WIDTH = 10.0
INK, GREY, BLUE, ORANGE = "#222222", "#b8bcc2", "#0072b2", "#d55e00"
# Okabe and Ito's colours, without the yellow. Markers and dashes repeat what the colours say.
_COLOURS = [INK, BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
_MARKERS = "osD^vPX"
_DASHES = ["-", "-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.5, 1, 1.5)), (0, (2.5, 1.2)), "-"]
_LONGEST_NAME = 32
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8eaed",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    # A dollar sign in a variant's name is not the start of a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "pinsweep",
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Our style over Matplotlib's defaults, whatever the user's matplotlibrc says."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


def short(name: str) -> str:
    """Generated names differ at their ends as often as at their starts."""
    name, half = " ".join(name.split()), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


class Palette:
    """Colours for the reference and the variants best on validation. Any others are grey."""

    def __init__(self, group: Group) -> None:
        chosen = list(dict.fromkeys([group.reference, *group.ranked]))[: len(_COLOURS)]
        self.places = {v: place for place, v in enumerate(v for v in group.variants if v in chosen)}

    def style(self, variant: Variant | None) -> dict[str, Any]:
        if variant not in self.places:
            return {"color": GREY, "linewidth": 0.8, "marker": ".", "zorder": 1.5}
        place = self.places[variant]
        return {"color": _COLOURS[place], "marker": _MARKERS[place], "linestyle": _DASHES[place]}


@dataclass(frozen=True)
class Picture:
    svg: str
    pdf: bytes
    png: bytes


class Canvas:
    """A figure of one or more panels that remembers which variants it shows."""

    def __init__(
        self, palette: Palette, height: float, rows: int = 1, columns: int = 1, **shared: Any
    ) -> None:
        self.palette = palette
        self.figure = Figure((WIDTH, height), layout="constrained")
        FigureCanvasAgg(self.figure)
        self.panels = self.figure.subplots(rows, columns, squeeze=False, **shared)
        for panel in self.panels.flat:
            panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        self.shown: list[Variant] = []

    def line(self, panel: Axes, variant: Variant, x: Sequence[float] | Floats, values: Floats) -> None:
        """The mean of `[seeds, x]` values, in a band for its 95% interval."""
        style, gap = self.palette.style(variant), max(1, len(x) // 5)
        if variant in self.palette.places:
            # Staggered, so that a line that another covers still shows its markers.
            style["markevery"] = (gap * self.palette.places[variant] // len(self.palette.places), gap)
        elif len(x) > 1:
            style["marker"] = ""
        mean = values.mean(axis=0)
        panel.plot(x, mean, gid=self.tag(variant), **style)
        if len(values) > 1 and variant in self.palette.places:
            margin = margins(values)
            # With two or three seeds the band is wide. It may leave the panel rather than flatten the lines.
            limits = panel.dataLim.frozen()
            panel.fill_between(x, mean - margin, mean + margin, color=style["color"], alpha=0.14, linewidth=0)
            panel.dataLim.set(limits)
            panel.update_datalim(np.column_stack([np.tile(x, len(values)), values.ravel()]))

    def tag(self, variant: Variant) -> str:
        self.shown.append(variant)
        return f"variant-{len(self.shown) - 1}"

    def legend(self) -> None:
        named = [variant for variant in self.palette.places if variant in self.shown]
        entries: list[tuple[Variant | None, str]] = [(variant, short(variant.name)) for variant in named]
        if others := len(set(self.shown)) - len(named):
            entries.append((None, f"{others} more"))
        labels = [label for _, label in entries]
        handles = [Line2D([], [], **self.palette.style(variant)) for variant, _ in entries]
        columns = (
            len(labels)
            if sum(len(label) + 10 for label in labels) < 140
            else 4 - (max(map(len, labels)) > 24)
        )
        self.figure.legend(handles, labels, loc="outside upper left", ncols=columns, handlelength=3)

    def picture(self) -> Picture:
        # Laid out once, where each format would otherwise draw twice.
        self.figure.get_layout_engine().execute(self.figure)  # type: ignore[union-attr]
        self.figure.set_layout_engine(None)
        svg = self._save("svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])).decode()
        svg = re.sub(r'<g id="variant-(\d+)">', self._tooltip, svg[svg.index("<svg") :])
        # These ids repeat from figure to figure, and nothing refers to them.
        svg = re.sub(r'<g id="[\w.]+_\d+">|<style.*?</style>', lambda m: "<g>" * (m[0][1] == "g"), svg)
        pdf = self._save("pdf", metadata={"CreationDate": None})
        return Picture(svg, pdf, self._save("png", dpi=200, pil_kwargs={"compress_level": 2}))

    def _tooltip(self, match: re.Match[str]) -> str:
        return f'<g class="variant"><title>{escape(self.shown[int(match[1])].name)}</title>'

    def _save(self, format: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=format, **options)
        return buffer.getvalue()
