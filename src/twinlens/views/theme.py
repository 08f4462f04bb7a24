"""One look for every figure, and one colour for each stage or category."""

import io
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

PAGE_WIDTH, PHONE_WIDTH = 10.5, 4.0  # inches
TINT = 0.55  # of a colour, mixed with white, so that black text stays legible
# Whichever are installed draw the scripts that DejaVu lacks.
FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Arabic"),
    *("Noto Sans Thai", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
)


class ThemedFigure(Figure):
    """Keeps the theme that it was made under: matplotlib reads fonts and ticks only as it draws."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._theme: dict[Any, Any] = {name: mpl.rcParams[name] for name in _settings("colorblind")}

    def draw(self, renderer: Any) -> None:
        with mpl.rc_context(self._theme):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with mpl.rc_context(self._theme):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=120)
        return picture.getvalue()


def theme(palette: str = "colorblind", width: float = PAGE_WIDTH) -> AbstractContextManager[None]:
    """The look of every figure that is made inside the block, for a page `width` inches wide."""
    return mpl.rc_context(_settings(palette) | {"figure.figsize": (width, width)})


def page_width() -> float:
    return mpl.rcParams["figure.figsize"][0]


def _settings(palette: str) -> dict[Any, Any]:
    style = sns.axes_style("whitegrid") | sns.plotting_context("paper", font_scale=1.1)
    return style | {
        "axes.prop_cycle": cycler(color=sns.color_palette(palette, 10)),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "0.92",
        "font.family": _fonts(),
        "figure.constrained_layout.use": True,
        "figure.constrained_layout.h_pad": 0.07,
        "figure.constrained_layout.w_pad": 0.07,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # TrueType, which journals ask for
        "savefig.dpi": 200,
        "text.parse_math": False,  # a dollar sign in a token is a dollar sign
        "text.usetex": False,
    }


def colour(place: int) -> Any:
    """From the theme's palette."""
    return sns.color_palette()[place % 10]


def tint(place: int) -> tuple[float, ...]:
    return tuple(1 - TINT * (1 - np.array(colour(place))))


def bare(axes: Axes) -> None:
    """No frame, grid or tick marks."""
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def drawable(text: str) -> str:
    """Text with an escape, never an empty box, for each character that no font has."""
    return "".join(
        c if c.isprintable() and ord(c) in _glyphs() else c.encode("unicode_escape").decode()
        for c in text
    )


@cache
def _fonts() -> list[str]:
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)]


@cache
def _glyphs() -> set[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts())
    return {code for file in files for code in font_manager.get_font(file).get_charmap()}
