"""The logic study's aggregate tables, and claims D4 to D6."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from twinlens.metrics.bootstrap import mean_draws, means, shares
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.logic.categories import LOCALITIES, OUTCOMES, model_name
from twinlens.studies.quantities import Quantity, claims_table, halves, quantity

CURVE_POINTS = 200
CHANGES = ["pruned", "removed", "overthought", "overthought_by_pruning"]
SHARES = ["pruned", "overthought", "overthought_by_pruning"]


def summarise(
    scores: pd.DataFrame,
    history: pd.DataFrame,
    noise: pd.DataFrame,
    curves: pd.DataFrame,
    examples: int,
) -> dict[str, pd.DataFrame]:
    """Means pool the seeds. Intervals resample formulas, and `seed_sd` is the spread over seeds."""
    by_layer = ["dataset", "layer"]
    templated = scores["dataset"].str.startswith("T")
    grouped = scores.assign(group=scores["group"].mask(templated, scores["dataset"]))
    grouped = grouped[grouped["dataset"] != "validation"]
    local = scores.dropna(subset="local_parts")
    kinds = [local["correct"], local["local_parts"] == 2, local["local_parts"] == 1]
    local = local.assign(locality=np.select(kinds, LOCALITIES[:-1], LOCALITIES[-1]))
    shown = scores.assign(
        model="seed " + scores["seed"].astype(str),
        prompt=scores["formula"],
        reference=scores["label"],
        right=at_top_layer(scores, "correct", ["seed", "item"]),
        label=scores["outcome"],
    )
    windows = (curves["step"] - 1) * CURVE_POINTS // curves["step"].max()
    model = model_name(scores["seed"].nunique())
    return {
        "accuracy": _over_seeds(scores, by_layer, ["correct", "exact", "irrelevant", "chance"]),
        "outcomes": shares(scores, by_layer, "outcome", OUTCOMES),
        "groups": _over_seeds(grouped, ["group", "layer"], ["correct"]),
        "changes": _over_seeds(scores[scores["layer"] > 0], by_layer, CHANGES),
        "locality": shares(local, by_layer, "locality", LOCALITIES),
        "noise": _over_seeds(noise.assign(dataset="noise"), ["dataset"], ["well_formed"]),
        "history": _over_seeds(history, ["step", "layer"], ["correct"]),
        "curve": curves.groupby(["seed", windows.rename("window")], as_index=False)
        .agg(step=("step", "max"), loss=("loss", "mean"), n=("loss", "size"))
        .drop(columns="window"),
        "claims": claims_table([(model, "formulas", _claims(scores))]),
        "examples": sample_examples(shown, examples),
    }


def _over_seeds(rows: pd.DataFrame, by: list[str], measures: Sequence[str]) -> pd.DataFrame:
    spread = rows.groupby([*by, "seed"])[list(measures)].mean().groupby(by).std().reset_index()
    spread = spread.melt(by, var_name="measure", value_name="seed_sd")
    table = means(rows, by, measures, bounded=SHARES).drop(columns="sd")
    return table.merge(spread, on=[*by, "measure"], how="left", validate="one_to_one")


def _claims(scores: pd.DataFrame) -> Iterator[Quantity]:
    def by_formula(dataset: str, values: pd.Series) -> pd.DataFrame:
        own = scores.assign(value=values.astype(float))[scores["dataset"] == dataset]
        return own.pivot_table("value", "item", "layer")

    def tested(claim: str, name: str, values: pd.Series, side: str, threshold: float) -> Quantity:
        return quantity(claim, name, mean_draws(values, values.index), len(values), side, threshold)

    top = scores["layer"].max()
    correct = by_formula("validation", scores["correct"])
    yield tested("D4", "accuracy of the top layer", correct[top], ">", 0.9)
    above_chance = correct - by_formula("validation", scores["chance"])
    for layer in range(3):
        yield tested(
            "D4", f"accuracy of layer {layer} minus chance", above_chance[layer], "<", 0.05
        )

    pruned = by_formula("validation", scores["pruned"])[[top - 1, top]].mean(axis=1)
    yield tested("D5", "strict sub-outputs in the last two layers", pruned, ">", 0.1)
    overthought = by_formula("validation", scores["overthought"])[top]
    yield tested("D5", "right in the layer below, and wrong at the top", overthought, ">", 0)

    picking, conjunctions = halves(by_formula("T1", scores["correct"]))
    solved = picking.columns[picking.mean() > 0.5]
    if solved.empty:
        yield quantity("D6", "no layer solves half of T1", np.full(2, np.nan), len(picking), ">", 0)
        return
    layer, xors = solved[0], by_formula("T2", scores["correct"])
    gap = mean_draws(conjunctions[layer], conjunctions.index) - mean_draws(xors[layer], xors.index)
    name = f"accuracy on T1 minus T2, at layer {layer}"
    yield quantity("D6", name, gap, len(conjunctions) + len(xors), ">", 0)
    local = by_formula("T2", (scores["local_parts"] > 0) & ~scores["correct"])
    name = f"wrong local answers to T2, layer {layer} minus the top"
    yield tested("D6", name, local[layer] - local[top], ">", 0)
