"""Each model against the task's first, on the items that both have."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from twinlens.metrics.bootstrap import ESTIMATE, difference, interval
from twinlens.metrics.scoring import score_draws

COLUMNS = ["model", "baseline", "dataset", "lens", "layer", "baseline_layer", "measure", *ESTIMATE]


def differences(scores: pd.DataFrame) -> pd.DataFrame:
    """Where depths differ, a layer meets the baseline's that is as far up its model."""
    whole_layers = scores[scores["site"] != "attention"] if "site" in scores else scores
    found = []
    for (dataset, lens, metric), rows in whole_layers.groupby(
        ["dataset", "lens", "metric"], sort=False
    ):
        (baseline, theirs), *others = rows.groupby("model", sort=False)
        for model, ours in others:
            where = {"model": model, "baseline": baseline, "dataset": dataset, "lens": lens}
            found += [where | {"measure": metric} | row for row in _by_layer(ours, theirs)]
    return pd.DataFrame(found, columns=COLUMNS)


def _by_layer(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    shared = set(ours["item"]) & set(theirs["item"])
    ours, theirs = (rows[rows["item"].isin(shared)] for rows in (ours, theirs))
    for layer, rows in ours.groupby("layer"):
        height = layer / ours["layer"].max() if ours["layer"].max() else 1
        other = round(height * theirs["layer"].max())
        draws = score_draws(rows), score_draws(theirs[theirs["layer"] == other])
        gap = difference(*draws, paired=True)
        yield {"layer": layer, "baseline_layer": other, **interval(gap, len(shared))}
