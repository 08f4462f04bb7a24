"""Each task's scores by layer: by model, by group, and as differences between models."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from twinlens.studies.depth_figures import draw_depth
from twinlens.tables.kinds import at_depth
from twinlens.views.panels import facets, lines
from twinlens.views.saving import Figures, Tables

COLOURS: dict[str, int] = {}
MOST_LINES = 10  # groups in a panel. The table has them all.
SIGNALS = {
    "reference_logprob": "log-probability of the reference",
    "probability": "probability of its first token",
    "centred_contribution": "FFN's push on that token",
}


def draw(tables: Tables) -> Figures:
    by_model = partial(_curves, hue="model", order=list(tables["scores"]["model"].unique()))
    yield "scores", facets(_panels(tables["scores"]), by_model, "panel", title="Score by layer")

    for dataset, rows in tables["groups"].groupby("dataset", sort=False):
        largest = list(rows.groupby("group", sort=False)["n"].max().nlargest(MOST_LINES).index)
        paint, title = partial(_curves, hue="group", order=largest), f"Score by group: {dataset}"
        yield f"groups--{dataset}", facets(at_depth(rows), paint, "model", title=title)

    if len(rows := tables["differences"]):
        rows = rows.assign(measure=rows["measure"] + " minus " + rows["baseline"] + "'s")
        paint = partial(_around_zero, paint=by_model)
        yield "differences", facets(_panels(rows), paint, "panel", title="Paired differences")

    signals = tables["signals"][tables["signals"]["measure"].isin(SIGNALS)]
    signals = _panels(signals.replace({"measure": SIGNALS}))
    yield "signals", facets(signals, by_model, "panel", title="How likely the reference is")
    yield from draw_depth(tables)


def _panels(rows: pd.DataFrame) -> pd.DataFrame:
    return at_depth(rows).assign(panel=rows["dataset"] + ": " + rows["measure"])


def _curves(axes: Axes, rows: pd.DataFrame, hue: str, order: list[str]) -> None:
    lines(axes, rows, hue, "" if "panel" in rows else rows["measure"].iloc[0], order=order)


def _around_zero(axes: Axes, rows: pd.DataFrame, paint: partial) -> None:
    paint(axes, rows)
    axes.axhline(0, color="0.4", linewidth=0.8)
