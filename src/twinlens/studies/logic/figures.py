"""Figures 3, 4 and 8 and Table 3 of the DecoderLens paper, and the course of training."""

from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from twinlens.studies.logic.categories import LOCALITIES, OUTCOMES
from twinlens.views.panels import facets, layer_table, lines, stacked
from twinlens.views.saving import Figures, Tables

RANDOM_SETS = {"validation": "validation formulas", "short": "short formulas"}
CHANGES = {"pruned": "strict sub-output of the layer below", "overthought": "wrong after right"}


def draw(tables: Tables) -> Figures:
    def random_sets(name: str) -> pd.DataFrame:
        table = tables[name]
        return table[table["dataset"].isin(RANDOM_SETS)].replace({"dataset": RANDOM_SETS})

    chance = (
        random_sets("accuracy").query("measure == 'chance'").groupby("dataset")["value"].first()
    )
    paint = partial(_outcomes, chance=chance)
    yield (
        "outcomes",
        facets(random_sets("outcomes"), paint, "dataset", title="Outcomes by encoder layer"),
    )

    groups = tables["groups"]
    groups = groups.assign(
        kind=groups["group"].str.match(r"T\d").map({True: "templates", False: "short formulas"})
    )
    order = sorted(groups["group"].unique())
    paint = partial(lines, hue="group", label="accuracy", order=order, percent=True)
    yield "groups", facets(groups, paint, "kind", title="Accuracy by kind of formula")

    paint = partial(stacked, column="locality", kinds=LOCALITIES, label="outputs")
    yield (
        "locality",
        facets(tables["locality"], paint, "dataset", title="Local solutions", size=(3, 2.6)),
    )

    changes = random_sets("changes")
    changes = changes[changes["measure"].isin(CHANGES)].replace({"measure": CHANGES})
    paint = partial(lines, hue="measure", label="outputs", percent=True)
    yield "changes", facets(changes, paint, "dataset", title="Pruning and overthinking")

    curve = tables["curve"].rename(columns={"loss": "value"})
    training = [
        curve.assign(panel="learning curve"),
        tables["history"].assign(panel="accuracy on short formulas"),
    ]
    yield (
        "training",
        facets(
            pd.concat(training), _training, "panel", title="The course of training", size=(4.4, 3)
        ),
    )

    examples = tables["examples"]
    own = examples[
        (examples["model"] == examples["model"].iloc[0]) & (examples["dataset"] == "short")
    ]
    varied = own.groupby("item").agg(right=("right", "first"), outputs=("output", "nunique"))
    shown = own[own["item"].isin(varied.sort_values(["right", "outputs"]).tail(3).index)]
    yield "example_layers", layer_table(shown, shown["prompt"], "Assignments, layer by layer", 30)


def _outcomes(axes: Axes, rows: pd.DataFrame, chance: pd.Series) -> None:
    stacked(axes, rows, "outcome", OUTCOMES, "outputs")
    axes.axhline(chance[rows["dataset"].iloc[0]], color="black", linestyle="--", label="chance")


def _training(axes: Axes, rows: pd.DataFrame) -> None:
    if rows["layer"].isna().all():
        seeds = rows.assign(seed="seed " + rows["seed"].astype(int).astype(str))
        lines(axes, seeds[["seed", "step", "value"]], "seed", "loss", x="step")
        axes.set_ylim(0, 1.2 * rows["value"].quantile(0.95))
        return
    shares = rows.astype({"layer": int}).pivot(index="layer", columns="step", values="value")
    sns.heatmap(shares, ax=axes, cmap="viridis", vmin=0, vmax=1, cbar_kws={"label": "accuracy"})
    axes.invert_yaxis()
    axes.tick_params(axis="y", rotation=0)
