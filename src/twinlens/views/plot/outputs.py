"""The DecoderLens on single items: each layer's output, beside the reference's log-probability."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from twinlens.tables.kinds import has, in_depth_order, top_outputs
from twinlens.views import wording
from twinlens.views.panels import MARKERS, one_legend, titled_figure
from twinlens.views.plot.grid import CHARACTER_WIDTH, FONT_SIZE, strips
from twinlens.views.text_tables import wrapped
from twinlens.views.theme import bare, drawable

SHORTEST, LONGEST = 24, 130  # characters in one column, and across all
TEXT_HEIGHT, CURVE_WIDTH = 0.14, 1.7  # inches
SETTLED, PLAIN = "#c9eadf", "0.96"


def draw_outputs(rows: pd.DataFrame, title: str) -> Figure:
    """A strip for each item, in which joined tables stand side by side."""
    rows = in_depth_order(rows)
    rows["settled"] = rows["output"] == top_outputs(rows, ["item", "variant"])
    texts = list(map(drawable, wording.outputs(rows)))
    columns = rows["variant"].nunique()
    length = max(SHORTEST, min(max(map(len, texts)), min(80, LONGEST // columns)))
    rows["text"] = [wrapped(text, length) for text in texts]

    items = [own for _, own in rows.groupby("item")]
    heights = [1.2 + _line_heights(own).sum() for own in items]
    widths = [0.2 + CHARACTER_WIDTH * length] * columns
    if has(rows, "reference_logprob"):
        widths.append(CURVE_WIDTH)
    figure = titled_figure(title, 1 + sum(widths), 0.6 + sum(heights))
    names = list(rows["variant"].unique())
    for strip, own in zip(strips(figure, heights), items, strict=True):
        _draw_item(strip, own, names, widths)
    if any(text.endswith(wording.CAPPED) for text in texts):
        figure.axes[0].plot([], [], " ", label="[…] cut at the cap on new tokens")
    one_legend(figure)
    return figure


def _line_heights(rows: pd.DataFrame) -> pd.Series:
    """In inches, for each layer or site."""
    lines = (rows["text"].str.count("\n") + 1).groupby(rows["place"], sort=False).max()
    return 0.08 + TEXT_HEIGHT * lines


def _draw_item(strip: SubFigure, rows: pd.DataFrame, names: list[str], widths: list[float]) -> None:
    strip.suptitle(drawable(wording.ending(rows["input"].iloc[0], 240)), size="medium", wrap=True)
    heights = _line_heights(rows)
    middles = heights.cumsum() - heights / 2
    rows = rows.assign(y=rows["place"].map(middles), height=rows["place"].map(heights))
    panels = strip.subplots(1, len(widths), width_ratios=widths, sharey=True, squeeze=False)[0]
    for place, name in enumerate(names):
        own = rows[rows["variant"] == name]
        _draw_column(panels[place], own)
        panels[place].set_title(drawable(name))
        if has(own, "reference_logprob"):
            style = {"color": f"C{place}", "marker": MARKERS[place % len(MARKERS)], "ms": 4}
            panels[-1].plot(own["reference_logprob"], own["y"], label=drawable(name), **style)
            panels[-1].set_xlabel("log-probability\nof the reference")
    panels[0].set_yticks(middles, middles.index)
    panels[0].set(ylim=(heights.sum(), 0), ylabel="encoder layer")


def _draw_column(axes: Axes, rows: pd.DataFrame) -> None:
    axes.barh(rows["y"], 1, rows["height"], color=np.where(rows["settled"], SETTLED, PLAIN))
    axes.fill_between([], [], color=SETTLED, label="same as the highest layer")
    for row in rows.itertuples():
        ink = "black" if row.output.strip() else "0.45"
        axes.text(0.01, row.y, row.text, color=ink, size=FONT_SIZE, va="center", clip_on=True)
    axes.set(xlim=(0, 1), xticks=[])
    bare(axes)
