"""The figures of `depth.py`'s tables, which all DecoderLens studies share."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from twinlens.tables.kinds import at_depth
from twinlens.views.panels import facets, lines
from twinlens.views.saving import Figures, Tables

FLAGS = ["settled", "right so far", "lost"]


def draw_depth(tables: Tables) -> Figures:
    """`settling` and `exits`, with a panel for each model and dataset."""

    def panels(rows: pd.DataFrame, paint: Any, title: str) -> Figure:
        named = rows.assign(panel=rows["model"].astype(str) + ": " + rows["dataset"].astype(str))
        return facets(named, paint, "panel", title=title, size=(3.2, 2.3))

    if len(settling := at_depth(tables["settling"])):
        paint = partial(lines, hue="measure", label="items", order=FLAGS, percent=True)
        yield "settling", panels(settling, paint, "Where answers emerge, settle and are lost")
    if len(tables["exits"]):
        yield "exits", panels(tables["exits"], _exits, "Leaving the encoder early")


def _exits(axes: Axes, rows: pd.DataFrame) -> None:
    lines(axes, rows, "lens", rows["measure"].iloc[0], order=["raw", "tuned"], x="work_saved")
    axes.set(xlabel="encoder work saved", xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
