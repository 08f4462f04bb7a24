"""Writing a study's figures as PNG and PDF."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from twinlens.io.files import atomic
from twinlens.views.theme import theme

Tables = dict[str, pd.DataFrame]
Figures = Iterator[tuple[str, Figure]]  # named `kind`, or `kind--model` where there is one a model


def save_figures(
    draw: Callable[[Tables], Figures], tables: Tables, folder: str | Path, palette: str, dpi: int
) -> None:
    with theme(palette):
        for name, figure in draw(tables):
            for suffix, metadata in (("png", {"Software": None}), ("pdf", {"CreationDate": None})):
                with atomic(Path(folder, f"{name}.{suffix}")) as scratch:
                    figure.savefig(scratch, dpi=dpi, metadata=metadata)
