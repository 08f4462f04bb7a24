"""Figure 5 and Table 4 of the DecoderLens paper."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from twinlens.views.panels import facets, layer_table, lines
from twinlens.views.saving import Figures, Tables

MEASURES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "comet": "COMET",
    "delta_rep": "ΔREP",
    "delta_ted": "ΔTED",
}


def draw(tables: Tables) -> Figures:
    for name, hue, by in (
        ("quality", "dataset", "direction"),
        ("levels", "resource", "resource level"),
    ):
        table = tables[name].replace({"measure": MEASURES})
        paint = partial(_measure, hue=hue, order=list(table[hue].unique()))
        title = f"Translation by encoder layer and {by}"
        yield name, facets(table, paint, "measure", "model", title=title, size=(3.1, 2.7))
    for model, rows in tables["examples"].groupby("model"):
        shortest = rows.loc[rows["prompt"].str.len().sort_values(kind="stable").index]
        chosen = shortest.drop_duplicates("dataset").head(2)[["dataset", "item"]]
        shown = rows.merge(chosen, on=["dataset", "item"], validate="many_to_one")
        heading = shown["dataset"] + ": " + shown["prompt"]
        yield (
            f"example_layers--{model}",
            layer_table(shown, heading, f"{model}, layer by layer", 64),
        )


def _measure(axes: Axes, rows: pd.DataFrame, hue: str, order: list[str]) -> None:
    lines(axes, rows, hue, "", order=order)
    if rows["measure"].iloc[0].startswith("Δ"):
        axes.axhline(0, color="0.4", linewidth=0.8)
