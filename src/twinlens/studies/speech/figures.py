"""Figures 6, 7 and 9 to 15 and Table 5 of the DecoderLens paper."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from twinlens.studies.speech.types import POOLED, TYPES
from twinlens.views.panels import facets, layer_table, lines, stacked
from twinlens.views.saving import Figures, Tables

TASKS = "transcribe", "translate"


def draw(tables: Tables) -> Figures:
    errors, types = tables["errors"], tables["types"]
    pooled = errors[errors["language"] == POOLED]
    pooled = pooled.replace(
        {"measure": {"error_rate": "mean ± 1 SD", "capped": "capped at 1, 95% interval"}}
    )
    yield (
        "errors",
        facets(
            pooled, _pooled, "measure", "model", title="Error rate by encoder layer", size=(4, 2.7)
        ),
    )

    paint = partial(stacked, column="type", kinds=TYPES, label="outputs")
    title = "Types of output by encoder layer"
    yield (
        "types",
        facets(
            types[types["language"] == POOLED], paint, "task", "model", title=title, size=(4, 2.6)
        ),
    )

    capped = errors[(errors["language"] != POOLED) & (errors["measure"] == "capped")]
    for model, rows in capped.groupby("model"):
        title = f"Error rate by language, capped at 1: {model}"
        yield f"languages--{model}", facets(rows, _language, "language", title=title, size=(3, 2))

    for model, rows in tables["examples"].groupby("model"):
        first = rows.sort_values(
            "dataset", key=lambda name: name.str.startswith("en,"), kind="stable"
        ).iloc[0]
        shown = rows[rows["prompt"] == first["prompt"]]
        heading = shown["dataset"] + ": " + shown["reference"]
        yield (
            f"example_layers--{model}",
            layer_table(shown, heading, f"{model}, layer by layer", 56),
        )


def _pooled(axes: Axes, rows: pd.DataFrame) -> None:
    if rows["measure"].iloc[0].startswith("mean"):
        rows = rows.assign(
            low=(rows["value"] - rows["sd"]).clip(lower=0), high=rows["value"] + rows["sd"]
        )
    lines(axes, rows, "task", max(rows["metric"], key=len), order=TASKS)
    axes.set_ylim(bottom=0)


def _language(axes: Axes, rows: pd.DataFrame) -> None:
    metric = rows["metric"].iloc[0] if rows["metric"].nunique() == 1 else "CER; WER translated"
    lines(axes, rows, "task", metric, order=TASKS)
    axes.set_ylim(0, 1.05)
