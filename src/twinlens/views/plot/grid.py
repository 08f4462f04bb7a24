"""Text in coloured cells, with a line for each layer and the first layer on top."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from twinlens.views.theme import bare, drawable

LINE_HEIGHT = 0.21  # inches
FONT_SIZE = 8
CHARACTER_WIDTH = 0.068  # inches, at that size


def text_grid(axes: Axes, texts: Sequence[Sequence[str]], colours: Any, length: int) -> None:
    """`colours` has the shape [lines, cells, RGB]. A text is cut at `length` characters."""
    colours = np.asarray(colours)[..., :3]
    lines, cells = colours.shape[:2]
    corners = np.arange(cells + 1) - 0.5, np.arange(lines + 1) - 0.5
    axes.pcolormesh(*corners, colours, edgecolors="white", linewidth=0.8)
    for line, own in enumerate(texts):
        for cell, text in enumerate(own):
            ink = "black" if colours[line, cell] @ (0.3, 0.59, 0.11) > 0.45 else "white"
            style: dict[str, Any] = {"color": ink, "size": FONT_SIZE, "in_layout": False}
            axes.text(cell, line, cut(text, length), ha="center", va="center", **style)
    axes.set(xlim=(-0.5, cells - 0.5), ylim=(lines - 0.5, -0.5))
    bare(axes)


def cut(text: str, length: int) -> str:
    shown = drawable(text)
    return shown if len(shown) <= length else shown[: length - 1] + "…"


def strips(figure: Figure, heights: list[float]) -> list[SubFigure]:
    """One part of the figure below another, for one item each."""
    return list(figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat)
