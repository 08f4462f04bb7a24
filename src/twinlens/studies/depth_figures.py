"""The figures of `depth.py`'s tables, which all DecoderLens studies share."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from twinlens.tables.kinds import at_depth
from twinlens.views.panels import facets, lines
from twinlens.views.saving import Figures, Tables

FLAGS = ["settled", "right so far", "lost"]


def draw_depth(tables: Tables) -> Figures:
    """`settling` and `exits`, with a panel for each dataset."""
    for model, rows in at_depth(tables["settling"]).groupby("model", sort=False):
        paint = partial(lines, hue="measure", label="items", order=FLAGS, percent=True)
        title = f"Where answers emerge, settle and are lost: {model}"
        yield f"settling--{model}", facets(rows, paint, "dataset", title=title, size=(3.2, 2.3))
    for model, rows in tables["exits"].groupby("model", sort=False):
        title = f"Leaving the encoder early: {model}"
        yield f"exits--{model}", facets(rows, _exits, "dataset", title=title, size=(3.2, 2.3))


def _exits(axes: Axes, rows: pd.DataFrame) -> None:
    lines(axes, rows, "lens", rows["measure"].iloc[0], order=["raw", "tuned"], x="work_saved")
    axes.set(xlabel="encoder work saved", xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
