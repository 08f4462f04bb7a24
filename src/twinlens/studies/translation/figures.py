"""Figure 5 and Table 4 of the DecoderLens paper, with the tuned lens beside the raw."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from twinlens.studies.depth_figures import draw_depth
from twinlens.views.panels import facets, lines, remark
from twinlens.views.saving import Figures, Tables
from twinlens.views.text_tables import layer_table

COLOURS: dict[str, int] = {}
MEASURES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "comet": "COMET",
    "delta_rep": "ΔREP",
    "delta_ted": "ΔTED",
}
GROUPINGS = {"quality": ("dataset", "direction"), "levels": ("resource", "resource level")}


def draw(tables: Tables) -> Figures:
    for name, (hue, by) in GROUPINGS.items():
        table = tables[name].replace({"measure": MEASURES})
        paint = partial(_measure, hue=hue, table=table)
        title = f"Translation by encoder layer and {by}"
        panels = table.assign(panel=table["model"] + ": " + table["measure"])
        yield name, facets(panels, paint, "panel", title=title)

    if len(tables.get("tuned", ())):
        chrf = tables["tuned"].query("measure == 'chrf'")
        chrf = chrf.assign(panel=chrf["model"] + ": " + chrf["dataset"])
        paint = partial(lines, hue="lens", label="chrF", order=["raw", "tuned"])
        yield "tuned", facets(chrf, paint, "panel", title="The tuned lens beside the raw")

    yield from draw_depth(tables)
    for model, rows in tables["examples"].groupby("model"):
        shortest = rows.loc[rows["prompt"].str.len().sort_values(kind="stable").index]
        chosen = shortest.drop_duplicates("dataset").head(2)[["dataset", "item"]]
        shown = rows.merge(chosen, on=["dataset", "item"], validate="many_to_one")
        heading = shown["dataset"] + ": " + shown["prompt"]
        figure = layer_table(shown, heading, COLOURS, f"{model}, layer by layer", 64)
        yield f"example_layers--{model}", figure


def _measure(axes: Axes, rows: pd.DataFrame, hue: str, table: pd.DataFrame) -> None:
    lines(axes, rows, hue, "", order=list(table[hue].unique()))
    model = table[table["model"] == rows["model"].iloc[0]]
    axes.set_xlim(-0.5, model["layer"].max() + 0.5)
    if rows["measure"].iloc[0].startswith("Δ"):
        axes.axhline(0, color="0.4", linewidth=0.8)
    if missing := sorted(set(model[hue]) - set(rows[hue])):
        remark(axes, f"not measured for {', '.join(missing)}")
