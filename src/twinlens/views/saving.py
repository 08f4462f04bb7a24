"""Writing a study's figures: as PNG and PDF, and laid out again for a phone."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from twinlens.files import atomic
from twinlens.views.theme import PAGE_WIDTH, PHONE_WIDTH, theme

Tables = dict[str, pd.DataFrame]
Figures = Iterator[tuple[str, Figure]]  # named `kind`, or `kind--model` where there is one a model

NARROW_SUFFIX = ".phone.webp"
WEBP_PIXELS = 16_000  # that format's longest side
# Without a date or version, the same figure is the same file.
FORMATS: dict[float, dict[str, dict[str, Any]]] = {
    PAGE_WIDTH: {
        ".png": {"metadata": {"Software": None}},
        ".pdf": {"metadata": {"CreationDate": None}},
    },
    PHONE_WIDTH: {NARROW_SUFFIX: {"pil_kwargs": {"lossless": True, "method": 1}}},
}


def save_figures(
    draw: Callable[[Tables], Figures], tables: Tables, folder: str | Path, palette: str, dpi: int
) -> None:
    for width, formats in FORMATS.items():
        with theme(palette, width):
            for name, figure in draw(tables):
                most = WEBP_PIXELS / figure.get_figheight() if width == PHONE_WIDTH else dpi
                for suffix, options in formats.items():
                    with atomic(Path(folder, name + suffix)) as scratch:
                        figure.savefig(scratch, dpi=min(dpi, most), **options)
