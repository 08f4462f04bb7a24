"""A lens at several of a prompt's tokens: a map of layers by positions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from twinlens.tables.kinds import has
from twinlens.views import wording
from twinlens.views.panels import titled_figure
from twinlens.views.plot.grid import LINE_HEIGHT, cut, strips, text_grid
from twinlens.views.theme import drawable

CELL_WIDTH, CELL_LENGTH = 0.68, 9  # inches, characters
MOST_WORDED = 16  # positions; past that a cell has room for its colour alone
MOST_TICKS = 64


def draw_positions(rows: pd.DataFrame, title: str) -> Figure:
    """A map for each item and joined table. A cell holds the top token."""
    maps = [own for _, own in rows.groupby(["item", "variant"], sort=False)]
    heights = [1.4 + LINE_HEIGHT * own["layer"].nunique() for own in maps]
    positions = max(own["position"].nunique() for own in maps)
    figure = titled_figure(
        title, 1.6 + CELL_WIDTH * min(positions, MOST_WORDED), sum(heights) + 0.4
    )
    for strip, own in zip(strips(figure, heights), maps, strict=True):
        last = own.sort_values("position").iloc[-1]
        one_target = "target" not in own or own["target"].nunique() == 1
        name = wording.heading(last) if one_target else wording.ending(last["input"])
        name = f"{last['variant']}: {name}" if last["variant"] else name
        strip.suptitle(drawable(name), size="medium", wrap=True)
        column, label, scale = _scale(own)
        axes = strip.subplots()
        _draw_map(axes, own, column, scale)
        strip.colorbar(scale, ax=axes, fraction=0.03, pad=0.02, aspect=30, label=label)
    return figure


def _scale(rows: pd.DataFrame) -> tuple[str, str, ScalarMappable]:
    """The column that colours the cells, its name in words, and its colours."""
    if not has(rows, "contribution"):
        return "probability", "target's probability", ScalarMappable(Normalize(0, 1), "Greens")
    column, label = "contribution", "FFN logits"
    if has(rows, "centred_contribution"):
        column, label = "centred_contribution", "FFN logits, centred"
    largest = max(rows[column].abs().max(), 1e-6)
    return column, label, ScalarMappable(CenteredNorm(halfrange=largest), "RdBu")


def _draw_map(axes: Axes, rows: pd.DataFrame, column: str, scale: ScalarMappable) -> None:
    top = [wording.tokens(wording.as_list(cell)[:1]) for cell in rows["tokens"]]
    texts = rows.assign(top=top).pivot(index="layer", columns="position", values="top").fillna("")
    values = rows.pivot(index="layer", columns="position", values=column).to_numpy(float)
    colours = np.where(np.isnan(values)[..., None], 1, scale.to_rgba(values))
    is_worded = texts.shape[1] <= MOST_WORDED
    text_grid(axes, texts.to_numpy().tolist() if is_worded else [], colours, CELL_LENGTH)

    read = rows.drop_duplicates("position").sort_values("position")["token"].fillna("")
    ticks = range(0, len(read), 1 + (len(read) - 1) // MOST_TICKS)
    labels = [cut(wording.token(read.iloc[tick]), CELL_LENGTH) for tick in ticks]
    axes.set_xticks(ticks, labels, size=8, weight="bold", rotation=0 if is_worded else 90)
    axes.set_yticks(range(len(texts)), map(str, texts.index))
    axes.set(xlabel="the prompt's token (· is a space)", ylabel="layer")
