"""The logic study's aggregate tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from twinlens.metrics.bootstrap import means, shares
from twinlens.studies.examples import at_top_layer, sample_examples
from twinlens.studies.logic.categories import LOCALITIES, OUTCOMES, model_name
from twinlens.studies.logic.claims import logic_claims
from twinlens.studies.quantities import claims_table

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
