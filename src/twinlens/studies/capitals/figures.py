"""Figure 2 and Table 1 of the DecoderLens paper."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from twinlens.studies.capitals.items import TYPES
from twinlens.studies.depth_figures import draw_depth
from twinlens.views import wording
from twinlens.views.colours import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, YELLOW
from twinlens.views.panels import facets, lines, stacked
from twinlens.views.saving import Figures, Tables
from twinlens.views.text_tables import layer_table, text_table

COLOURS = dict(zip(TYPES, (GREEN, SKY, BLUE, ORANGE, PURPLE, GREY, YELLOW), strict=True))


def draw(tables: Tables) -> Figures:
    paint = partial(stacked, column="response", kinds=COLOURS, label="countries")
    title = "Responses by encoder layer"
    figure = facets(tables["responses"], paint, "casing", "model", title=title, size=(4.6, 2.8))
    yield "responses", figure

    paint = partial(lines, hue="casing", label="accuracy", percent=True)
    yield "accuracy", facets(tables["accuracy"], paint, "model", title="Accuracy on capitals")

    yield from draw_depth(tables)
    yield "example_types", _types(tables["examples"])
    for model, rows in tables["examples"].groupby("model"):
        colombia = rows[rows["prompt"].str.contains("colombia", case=False)]
        shown = colombia if len(colombia) else rows[rows["item"] == rows["item"].iloc[0]]
        figure = layer_table(shown, shown["prompt"], COLOURS, f"{model}, layer by layer")
        yield f"example_layers--{model}", figure


def _types(examples: pd.DataFrame) -> Figure:
    first = examples.drop_duplicates("label").set_index("label")
    said = first["prompt"] + " → " + first["output"].map(wording.output)
    texts = said.reindex(TYPES).fillna("(no layer gave one)")
    rows = pd.DataFrame({"heading": "question → output", "line": TYPES, "label": TYPES})
    title = "An example of each type of response"
    return text_table(rows.assign(text=list(texts)), COLOURS, title, "", 80)
