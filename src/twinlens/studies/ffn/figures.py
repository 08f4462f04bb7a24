"""The FFN Lens paper's figures and tables, with their baselines."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from twinlens.lenses.ffn.stage_names import MAIN_STAGES, STAGES
from twinlens.studies.ffn.variants import BASELINES, LENS
from twinlens.views.panels import MARKERS, dots, facets, lines, stacked, text_table
from twinlens.views.saving import Figures, Tables
from twinlens.views.theme import colour

HARMS = {
    "flipped": "share flipped",
    "probability_drop": "probability drop",
    "log_perplexity_rise": "rise in log perplexity",
}


def draw(tables: Tables) -> Figures:
    for model in tables["overall"]["model"].unique():
        own = {name: table[table["model"] == model] for name, table in tables.items()}
        yield from ((f"{kind}--{model}", figure) for kind, figure in _figures(own, model))


def _figures(tables: Tables, model: str) -> Figures:
    def panels(table: pd.DataFrame, paint: Any, title: str, *by: str, **layout: Any) -> Figure:
        return facets(table, paint, *(by or ["dataset"]), title=f"{title}: {model}", **layout)

    sources = tables["contributions"].replace({"measure": {"ffn": "FFN"}})
    paint = partial(lines, hue="measure", label="logits")
    yield "contributions", panels(sources, paint, "What each layer adds to the predicted token")

    stages, counts = tables["stages"], tables["stage_counts"]
    paint = partial(_stage_heatmap, counts=counts)
    yield "stages", panels(stages, paint, "Stages by layer", "reading", "dataset", size=(4.1, 1.7))

    title = "Similarity of key subspaces"
    yield "similarity", panels(tables["similarity"], _similarity_matrix, title, size=(3.8, 2.8))

    paint = partial(_adjacent, adjacent=tables["adjacent"])
    title = "Similarity to the next layer, over the stages"
    yield "adjacent", panels(stages[stages["reading"] == LENS], paint, title, size=(4.2, 2.8))

    harms = tables["ablation"].query("measure in @HARMS").replace({"measure": HARMS})
    paint = partial(_by_stage, y="condition", names=harms["condition"].unique())
    title = "Harm from ablating a stage"
    yield (
        "ablation",
        panels(harms, paint, title, "measure", "dataset", size=(3.6, 1.7), shared=True),
    )

    methods = tables["uncertainty"][~tables["uncertainty"]["method"].str.contains("minus")]
    yield "uncertainty", panels(methods, _auroc, "Spotting wrong answers", size=(3, 2), shared=True)

    present = counts[(counts["measure"] == "present") & counts["stage"].isin(MAIN_STAGES[1:])]
    variants = present[~present["reading"].isin(BASELINES)]
    paint = partial(_by_stage, y="reading", names=variants["reading"].unique())
    title = "Share of items that show a stage, as settings change"
    yield "sensitivity", panels(variants, paint, title, size=(3, 2.8), shared=True)

    if len(correct := tables["examples"].query("right")):
        yield "example_tokens", _tokens(correct, model)


def _by_stage(axes: Axes, rows: pd.DataFrame, y: str, names: Iterable[str]) -> None:
    for place, stage in enumerate(MAIN_STAGES):
        if len(own := rows[rows["stage"] == stage]):
            style = {"color": colour(stage), "marker": MARKERS[place], "label": stage}
            dots(axes, own, y, list(names), shift=0.2 * (place - 1), **style)


def _stage_heatmap(axes: Axes, rows: pd.DataFrame, counts: pd.DataFrame) -> None:
    shares = rows.pivot(index="stage", columns="layer", values="value").reindex(STAGES)
    for stage in STAGES:
        only = shares.where(shares.index.to_series() == stage, axis=0)
        shades = sns.light_palette(colour(stage), as_cmap=True)
        sns.heatmap(
            only, ax=axes, cmap=shades, norm=PowerNorm(0.5, 0, 1), cbar=False, xticklabels=4
        )
    own = counts.merge(
        rows[["dataset", "reading"]].head(1), on=["dataset", "reading"], validate="many_to_one"
    )
    for row in own[own["measure"] == "layers"].itertuples():
        axes.text(
            shares.shape[1] * 1.02, STAGES.index(row.stage) + 0.5, f"{row.value:.1f}", va="center"
        )
    axes.set_yticks([0.5, 1.5, 2.5, 3.5], STAGES if rows["reading"].iloc[0] == LENS else [""] * 4)
    axes.set(ylabel="")
    axes.tick_params(rotation=0)
    axes.grid(visible=False)


def _similarity_matrix(axes: Axes, rows: pd.DataFrame) -> None:
    matrix = rows.pivot(index="layer", columns="other_layer", values="value")
    off_diagonal = matrix.where(matrix.index.to_numpy()[:, None] != matrix.columns.to_numpy())
    sns.heatmap(off_diagonal, ax=axes, cmap="viridis", xticklabels=4, yticklabels=4)
    axes.set(xlabel="layer")
    axes.tick_params(rotation=0)
    axes.grid(visible=False)


def _adjacent(axes: Axes, rows: pd.DataFrame, adjacent: pd.DataFrame) -> None:
    stacked(axes, rows, "stage", STAGES, "correct items")
    for bar in axes.patches:
        bar.set_alpha(0.55)
    right = axes.twinx()
    for measure, dashes in (("critical", "-"), ("random", "--")):
        own = adjacent[
            (adjacent["dataset"] == rows["dataset"].iloc[0]) & (adjacent["measure"] == measure)
        ]
        right.plot(own["layer"] + 0.5, own["value"], dashes, color="black")
        right.fill_between(
            own["layer"] + 0.5, own["low"], own["high"], color="black", alpha=0.15, lw=0
        )
        axes.plot([], [], dashes, color="black", label=f"{measure} units")
    right.set(ylabel="similarity", ylim=(0, None))
    right.grid(visible=False)


def _auroc(axes: Axes, rows: pd.DataFrame) -> None:
    dots(axes, rows, "method", list(rows["method"]), color="C0", marker="o")
    axes.axvline(0.5, color="0.5", linestyle="--")
    axes.set(xlabel="AUROC", xlim=(0, 1))
    if rows["value"].isna().all():
        axes.text(0.5, 2, "undefined", ha="center", backgroundcolor="white")


def _tokens(examples: pd.DataFrame, model: str) -> Figure:
    """For three words that show the most stages, each stage's most helpful layer."""
    staged = examples[examples["label"].isin(MAIN_STAGES)].sort_values(
        "contribution", ascending=False
    )
    best = staged.drop_duplicates(["dataset", "item", "label"])
    shown = best.groupby(["dataset", "item"]).size().nlargest(3).reset_index()[["dataset", "item"]]
    rows = best.merge(shown, on=["dataset", "item"], validate="many_to_one")
    rows = rows.assign(order=lambda own: own["label"].map(MAIN_STAGES.index))
    rows = rows.sort_values(["dataset", "item", "order"])
    names = [f"{r.source} → {r.answer}, layer {r.layer}: {r.label}" for r in rows.itertuples()]
    cells = pd.DataFrame(rows["tokens"].tolist(), names).rename(columns=lambda place: place + 1)
    labels = pd.DataFrame({place: rows["label"].tolist() for place in cells})
    return text_table(
        cells.map(lambda token: token.replace(" ", "·")), labels, f"Top tokens: {model}", 28
    )
