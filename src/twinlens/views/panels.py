"""The few kinds of panel that all figures are made of."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from twinlens.views.colours import PLACES
from twinlens.views.theme import ThemedFigure, colour, drawable

MARKERS = "osD^vPXp<>"
WRAP = 4
TINT = 0.55  # of a colour, mixed with white, so that black text stays legible


def facets(
    table: pd.DataFrame,
    paint: Callable[[Axes, pd.DataFrame], Any],
    column: str,
    row: str | None = None,
    *,
    title: str,
    size: tuple[float, float] = (3.6, 2.6),
    shared: bool = False,
) -> Figure:
    """A panel for each value of `column`, and of `row` if given, with one legend for all.

    `shared` panels have one y axis.
    """
    panels = dict(iter(table.groupby([row, column] if row else [column], sort=False)))
    layout = _layout(table, column, row)
    width, height = len(layout[0]) * size[0], len(layout) * size[1]
    figure = titled_figure(title, width, height + 0.8)
    if not panels:
        figure.text(0.5, 0.5, "Nothing to draw: no item qualifies.", ha="center")
        return figure
    names = {key: str(place) for place, key in enumerate(panels)}
    mosaic: Any = [[names.get(key, ".") for key in line] for line in layout]
    grid = figure.subplot_mosaic(mosaic, sharey=shared)
    for key, rows in panels.items():
        paint(grid[names[key]], rows)
        grid[names[key]].set_title(drawable(": ".join(map(str, key))))
    one_legend(figure)
    return figure


def _layout(table: pd.DataFrame, column: str, row: str | None) -> list[list[Any]]:
    """Each panel's key, line by line. Without `row`, the panels wrap into lines of equal length."""
    columns = list(table[column].unique())
    if not columns:
        return [[None]]
    if row:
        return [[(outer, inner) for inner in columns] for outer in table[row].unique()]
    down = math.ceil(len(columns) / WRAP)
    across = math.ceil(len(columns) / down)
    keys = [(name,) for name in columns] + [None] * (down * across - len(columns))
    return [keys[start : start + across] for start in range(0, len(keys), across)]


def titled_figure(title: str, width: float, height: float) -> Figure:
    """An empty figure, no narrower than a page's text."""
    figure = ThemedFigure(figsize=(max(6.4, width), height))
    figure.suptitle(drawable(title), fontweight="bold", wrap=True)
    return figure


def one_legend(figure: Figure) -> None:
    """Every panel's labelled marks, once each, below the figure."""
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    if legend:
        entry_width = 0.6 + 0.075 * max(map(len, legend))
        per_line = max(1, min(len(legend), int(figure.get_figwidth() / entry_width)))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=per_line)


def lines(
    axes: Axes,
    rows: pd.DataFrame,
    hue: str,
    label: str,
    *,
    order: Sequence[Any] | None = None,
    x: str = "layer",
    percent: bool = False,
) -> None:
    """Each hue's `value` with its band from `low` to `high`. Markers differ as well as colours."""
    for place, name in enumerate(rows[hue].unique() if order is None else order):
        own = rows[rows[hue] == name].sort_values(x)
        if own["value"].isna().all():
            continue
        shade = sns.color_palette()[place % 10]
        marker = MARKERS[place % len(MARKERS)] if len(own) < 50 else None
        style = {"color": shade, "marker": marker, "ms": 4, "mew": 0, "label": drawable(str(name))}
        sns.lineplot(own, x=x, y="value", ax=axes, legend=False, errorbar=None, **style)
        if "low" in own:
            axes.fill_between(own[x], own["low"], own["high"], color=shade, alpha=0.18, linewidth=0)
    _label(axes, x, label, percent)


def stacked(axes: Axes, rows: pd.DataFrame, column: str, kinds: Sequence[str], label: str) -> None:
    """The share of each kind by layer, in the kinds' own colours."""
    shares = rows.pivot(index="layer", columns=column, values="value")[list(kinds)]
    for kind, bottom in (shares.cumsum(axis=1) - shares).items():
        style = {"color": colour(kind), "label": kind, "linewidth": 0.3}
        axes.bar(shares.index, shares[kind], 0.92, bottom, **style)
    axes.set_ylim(0, 1)
    axes.margins(x=0.01)
    _label(axes, "layer", label, percent=True)


def dots(
    axes: Axes, rows: pd.DataFrame, y: str, names: list[str], shift: float = 0, **style: Any
) -> None:
    """Estimates with their intervals, on a line of the panel for each of the `names` in `y`."""
    heights = rows[y].map(names.index).astype(float) + shift
    axes.hlines(heights, rows["low"], rows["high"], color=style["color"])
    axes.plot(rows["value"], heights, linestyle="", markersize=4, **style)
    axes.set_yticks(range(len(names)), map(drawable, names))
    axes.set_ylim(len(names) - 0.5, -0.5)


def text_table(cells: pd.DataFrame, labels: pd.DataFrame, title: str, wrap: int = 44) -> Figure:
    """Text in cells that are tinted by their label."""

    def fitted(text: str) -> str:
        return "\n".join(textwrap.wrap(drawable(text), wrap, max_lines=2, placeholder=" …"))

    kinds = [kind for kind in PLACES if kind in labels.to_numpy()]
    tints = [1 - TINT * (1 - np.array(colour(kind))) for kind in kinds]
    codes = labels.map(lambda label: kinds.index(label) if label in kinds else len(kinds))
    texts = cells.fillna("").map(fitted)
    height = 0.42 if texts.map(lambda text: "\n" in text).any(axis=None) else 0.28
    width = 1.8 + 0.078 * wrap * cells.shape[1]
    figure = titled_figure(title, width, 1.3 + height * len(cells))
    axes = figure.subplots()
    sns.heatmap(
        codes.to_numpy(float),
        ax=axes,
        annot=np.asarray(texts, dtype=object),
        annot_kws={"color": "black", "fontsize": 9},
        fmt="",
        cmap=[*tints, (0.97, 0.97, 0.97)],
        vmin=-0.5,
        vmax=len(kinds) + 0.5,
        cbar=False,
        linewidths=1,
        xticklabels=[fitted(str(name)) for name in cells.columns],
        yticklabels=[drawable(str(name)) for name in cells.index],
    )
    axes.xaxis.tick_top()
    axes.tick_params(length=0, rotation=0)
    axes.set_ylabel(cells.index.name or "")
    if kinds and cells.index.name == "layer":
        patches = [Patch(color=tint) for tint in tints]
        figure.legend(patches, kinds, loc="outside lower center", ncols=min(4, len(kinds)))
    return figure


def layer_table(examples: pd.DataFrame, heading: pd.Series, title: str, wrap: int = 44) -> Figure:
    """A column for each heading, and its output at each layer."""
    rows = examples.assign(heading=heading).drop_duplicates(["layer", "heading"])
    cells, labels = (
        rows.pivot(index="layer", columns="heading", values=v) for v in ("output", "label")
    )
    return text_table(cells, labels, title, wrap)


def _label(axes: Axes, x: str, y: str, percent: bool) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=8))
    axes.grid(axis="x", visible=False)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
