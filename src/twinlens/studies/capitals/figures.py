"""Figure 2 and Table 1 of the DecoderLens paper."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from twinlens.studies.capitals.types import TYPES
from twinlens.views.panels import facets, layer_table, lines, stacked, text_table
from twinlens.views.saving import Figures, Tables


def draw(tables: Tables) -> Figures:
    responses = partial(stacked, column="response", kinds=TYPES, label="responses")
    title = "Responses to the capitals question, by encoder layer"
    yield (
        "responses",
        facets(tables["responses"], responses, "casing", "model", title=title, size=(4.6, 2.8)),
    )
    accuracy = partial(lines, hue="casing", label="accuracy", percent=True)
    yield "accuracy", facets(tables["accuracy"], accuracy, "model", title="Accuracy on capitals")
    yield "example_types", _types(tables["examples"])
    for model, rows in tables["examples"].groupby("model"):
        colombia = rows[rows["prompt"].str.contains("colombia", case=False)]
        shown = colombia if len(colombia) else rows[rows["item"] == rows["item"].iloc[0]]
        yield (
            f"example_layers--{model}",
            layer_table(shown, shown["prompt"], f"{model}, layer by layer"),
        )


def _types(examples: pd.DataFrame) -> Figure:
    first = examples.drop_duplicates("label").set_index("label").reindex(TYPES).rename_axis(None)
    cells = first[["prompt", "output"]].fillna({"prompt": "(none among the examples)"})
    labels = pd.DataFrame({"prompt": "", "output": first.index})
    return text_table(cells, labels, "An example of each type of response")
