"""Figures 6, 7 and 9 to 15 and Table 5 of the DecoderLens paper, with the tuned lens beside."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from twinlens.studies.depth_figures import draw_depth
from twinlens.studies.speech.items import POOLED, TYPES
from twinlens.views.colours import GREEN, GREY, ORANGE, PURPLE, RED, SKY
from twinlens.views.panels import FEWEST_FOR_A_BAND, facets, lines, remark, stacked
from twinlens.views.saving import Figures, Tables
from twinlens.views.text_tables import layer_table

COLOURS = dict(zip(TYPES, (GREEN, SKY, RED, ORANGE, PURPLE, GREY), strict=True))
TASKS = "transcribe", "translate"
MEASURES = {"error_rate": "mean ± 1 SD", "capped": "capped at 1, 95% interval"}


def draw(tables: Tables) -> Figures:
    errors = tables["errors"]
    pooled = errors[errors["language"] == POOLED].replace({"measure": MEASURES})
    title = "Error rate by encoder layer"
    yield "errors", facets(pooled, _pooled, "measure", "model", title=title, size=(4, 2.7))

    types = tables["types"].query("language == @POOLED")
    paint = partial(stacked, column="type", kinds=COLOURS, label="outputs")
    title = "Types of output by encoder layer"
    yield "types", facets(types, paint, "task", "model", title=title, size=(4, 2.4))

    capped = errors[(errors["language"] != POOLED) & (errors["measure"] == "capped")]
    for model, rows in capped[capped["n"] >= FEWEST_FOR_A_BAND].groupby("model"):
        title = f"Capped error rate by language: {model}"
        yield f"languages--{model}", facets(rows, _language, "language", title=title, size=(3, 2))

    if len(tables.get("tuned", ())):
        both = tables["tuned"].query("language == @POOLED and measure == 'capped'")
        paint = partial(lines, hue="lens", label="capped error rate", order=["raw", "tuned"])
        yield "tuned", facets(both, paint, "task", "model", title="The tuned lens beside the raw")

    depth = {name: tables[name] for name in ("settling", "exits")}
    yield from draw_depth({name: _all_languages(table) for name, table in depth.items()})
    for model, rows in tables["examples"].groupby("model"):
        foreign = rows[~rows["dataset"].str.startswith("en,")]
        shown = rows[rows["prompt"] == (foreign if len(foreign) else rows)["prompt"].iloc[0]]
        heading = shown["dataset"] + ": " + shown["reference"]
        figure = layer_table(shown, heading, COLOURS, f"{model}, layer by layer", 56)
        yield f"example_layers--{model}", figure


def _all_languages(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["dataset"].str.startswith(f"{POOLED},")]


def _pooled(axes: Axes, rows: pd.DataFrame) -> None:
    if rows["measure"].iloc[0] == MEASURES["error_rate"]:
        low, high = rows["value"] - rows["sd"], rows["value"] + rows["sd"]
        rows = rows.assign(low=low.clip(lower=0), high=high)
    lines(axes, rows, "task", max(rows["metric"], key=len), order=TASKS)
    axes.set_ylim(bottom=0)


def _language(axes: Axes, rows: pd.DataFrame) -> None:
    metric = rows["metric"].iloc[0] if rows["metric"].nunique() == 1 else "CER; WER translated"
    lines(axes, rows, "task", metric, order=TASKS)
    axes.set_ylim(0, 1.05)
    if "translate" not in set(rows["task"]):
        remark(axes, "no reference translations", at=0.12)
