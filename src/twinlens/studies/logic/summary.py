"""The logic study's aggregate tables, and claims D4 to D6."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from twinlens.metrics.bootstrap import difference, mean_draws, means, shares
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.logic.items import LOCALITIES, OUTCOMES, model_name
from twinlens.studies.quantities import Quantity, claims_table, halves, mean_quantity, quantity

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
        rule="every completion of the assignment satisfies the formula",
        reference=scores["label"],
        right=at_top_layer(scores, "correct", ["seed", "item"]),
        label=scores["outcome"],
    )
    windows = (curves["step"] - 1) * CURVE_POINTS // curves["step"].max()
    curve = curves.groupby(["seed", windows.rename("window")], as_index=False)
    curve = curve.agg(step=("step", "max"), loss=("loss", "mean"), n=("loss", "size"))
    model = model_name(scores["seed"].nunique())
    return {
        "accuracy": _over_seeds(scores, by_layer, ["correct", "exact", "irrelevant", "chance"]),
        "outcomes": shares(scores, by_layer, "outcome", OUTCOMES),
        "groups": _over_seeds(grouped, ["group", "layer"], ["correct"]),
        "changes": _over_seeds(scores[scores["layer"] > 0], by_layer, CHANGES),
        "locality": shares(local, by_layer, "locality", LOCALITIES),
        "noise": _over_seeds(noise.assign(dataset="noise"), ["dataset"], ["well_formed"]),
        "history": _over_seeds(history, ["step", "layer"], ["correct"]),
        "curve": curve.drop(columns="window"),
        "claims": claims_table([(model, "formulas", logic_claims(scores))]),
        "examples": sample_examples(shown, examples),
    }


def _over_seeds(rows: pd.DataFrame, by: list[str], measures: Sequence[str]) -> pd.DataFrame:
    spread = rows.groupby([*by, "seed"])[list(measures)].mean().groupby(by).std().reset_index()
    spread = spread.melt(by, var_name="measure", value_name="seed_sd")
    table = means(rows, by, measures, bounded=SHARES).drop(columns="sd")
    return table.merge(spread, on=[*by, "measure"], how="left", validate="one_to_one")


def logic_claims(scores: pd.DataFrame) -> Iterator[Quantity]:
    """Each formula counts once, with its mean over the seeds."""
    validation = scores[scores["dataset"] == "validation"]
    for row in (*_accuracy(validation), *_pruning(validation)):
        yield row | {"rests_on": "validation formulas"}
    yield from _locality(scores[scores["dataset"] == "T1"], scores[scores["dataset"] == "T2"])


def _accuracy(rows: pd.DataFrame) -> Iterator[Quantity]:
    correct = _by_formula(rows, rows["correct"])
    name = "accuracy of the top layer"
    yield mean_quantity("D4", name, correct.iloc[:, -1], ">", 0.9, share=True)
    above_chance = correct - _by_formula(rows, rows["chance"])
    for layer in range(3):
        name = f"accuracy of layer {layer} minus chance"
        yield mean_quantity("D4", name, above_chance[layer], "<", 0.05)


def _pruning(rows: pd.DataFrame) -> Iterator[Quantity]:
    pruned = _by_formula(rows, rows["pruned"]).iloc[:, -2:].mean(axis=1)
    name = "strict sub-outputs in the last two layers"
    yield mean_quantity("D5", name, pruned, ">", 0.1, share=True)
    overthought = _by_formula(rows, rows["overthought"]).iloc[:, -1]
    name = "right in the layer below, and wrong at the top"
    yield mean_quantity("D5", name, overthought, ">", 0, share=True)


def _locality(conjunctions: pd.DataFrame, xors: pd.DataFrame) -> Iterator[Quantity]:
    picking, measuring = halves(_by_formula(conjunctions, conjunctions["correct"]))
    solved = picking.columns[picking.mean() > 0.5]
    if solved.empty:
        name, reason = "accuracy on T1 minus T2", "no layer solves half of T1"
        nothing = np.full(2, np.nan)
        yield quantity("D6", name, nothing, len(picking), ">", 0, rests_on=["T1"], undefined=reason)
        return

    layer = solved[0]
    sides = measuring[layer], _by_formula(xors, xors["correct"])[layer]
    gap = difference(*(mean_draws(side, side.index) for side in sides), paired=False)
    name, sizes = f"accuracy on T1 minus T2, at layer {layer}", list(map(len, sides))
    yield quantity("D6", name, gap, sum(sizes), ">", 0, rests_on=["T1", "T2"], fewest=min(sizes))

    # Locality means nothing where a variable has both signs.
    signed = xors.dropna(subset="local_parts")
    local = _by_formula(signed, (signed["local_parts"] > 0) & ~signed["correct"])
    local = local.reindex(columns=picking.columns)
    name = f"wrong local answers to T2, layer {layer} minus the top"
    yield mean_quantity("D6", name, local[layer] - local.iloc[:, -1], ">", 0) | {"rests_on": "T2"}


def _by_formula(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """A row for each formula, and a column for each layer."""
    return rows.assign(value=values.astype(float)).pivot_table("value", "item", "layer")
