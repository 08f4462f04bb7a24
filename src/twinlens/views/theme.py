"""One look for every figure, and one colour for each stage or category."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib import font_manager
from matplotlib.rcsetup import cycler

from twinlens.views.colours import PLACES

# Whichever are installed draw the scripts that DejaVu lacks.
FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Arabic"),
    *("Noto Sans Thai", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
)


def theme(palette: str) -> AbstractContextManager[None]:
    style = sns.axes_style("whitegrid") | sns.plotting_context("paper", font_scale=1.1)
    return mpl.rc_context(
        style
        | {
            "axes.prop_cycle": cycler(color=sns.color_palette(palette, 10)),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "grid.color": "0.92",
            "font.family": _fonts(),
            "figure.constrained_layout.use": True,
            "figure.constrained_layout.h_pad": 0.07,
            "figure.constrained_layout.w_pad": 0.07,
            "legend.frameon": False,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a dollar sign in a token is a dollar sign
        }
    )


def colour(name: str) -> Any:
    return sns.color_palette()[PLACES[name]]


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
