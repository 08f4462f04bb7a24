"""The tests of claims F1 to F7, for one model. Items are resampled by source word."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from twinlens.lenses.ffn.stage_names import LATENT, OTHER, SELF_EMPHASIS, SEMANTIC
from twinlens.metrics.bootstrap import ESTIMATE, mean_draws, ratio, sum_draws
from twinlens.studies.ffn.tables import KEY, Results
from twinlens.studies.ffn.uncertainty import GAIN
from twinlens.studies.ffn.variants import CRITICAL, DOUBLE_K, HALF_K, LENS, SHUFFLED
from twinlens.studies.quantities import Quantity, quantity


def ffn_share(totals: pd.DataFrame, prefix: str = "") -> np.ndarray:
    """FFN contributions summed over items, divided by logits summed over items."""
    return ratio(
        *(sum_draws(totals[prefix + name], totals["source"]) for name in ("contribution", "logit"))
    )


def translation_claims(results: Results) -> Iterator[Quantity]:
    totals = results.totals
    yield quantity("F1", "FFN share of the logit", ffn_share(totals), len(totals), ">", 0.5)
    if len(results.correct):
        yield from stage_order("F2", results)
        yield from _subspaces(results)
        yield from _ablation(results)
        yield from _sensitivity(results)


def stage_order(claim: str, results: Results) -> Iterator[Quantity]:
    if not (n := len(results.correct)):
        return
    lens, shuffled = results.staged(LENS), results.staged(SHUFFLED)

    def mean_layer(stage: str) -> np.ndarray:
        return mean_draws(lens["layer"].where(lens["stage"] == stage), lens["source"])

    def rate(rows: pd.DataFrame, stage: str) -> np.ndarray:
        return mean_draws((rows["stage"] == stage).where(rows["stage"].notna()), rows["source"])

    for earlier, later in ((LATENT, SEMANTIC), (SEMANTIC, SELF_EMPHASIS)):
        name = f"mean layer of {later} minus that of {earlier}"
        yield quantity(claim, name, mean_layer(later) - mean_layer(earlier), n, ">", 0)
    for stage in (SEMANTIC, SELF_EMPHASIS):
        name = f"rate of {stage} minus its shuffled rate"
        yield quantity(claim, name, rate(lens, stage) - rate(shuffled, stage), n, ">", 0)
    yield quantity(claim, "rate of Other", rate(lens, OTHER), n, "<", 0.5)


def hybrid_gain(uncertainty: pd.DataFrame) -> Iterator[Quantity]:
    for row in uncertainty.loc[uncertainty["method"] == GAIN, ESTIMATE].to_dict("records"):
        yield {"id": "F6", "quantity": f"AUROC, {GAIN}", **row, "side": ">", "threshold": 0}


def _subspaces(results: Results) -> Iterator[Quantity]:
    rows = results.adjacent.dropna(subset=["stage", "next_stage"])
    same = rows["stage"] == rows["next_stage"]
    within = same & rows["stage"].isin([SEMANTIC, SELF_EMPHASIS])
    inside, across = (
        mean_draws(rows["critical"].where(flag), rows["source"]) for flag in (within, ~same)
    )
    name = "adjacent similarity within the later stages minus across a change of stage"
    yield quantity("F4", name, inside - across, len(results.correct), ">", 0)


def _ablation(results: Results) -> Iterator[Quantity]:
    if results.ablation.empty:
        return
    rows = results.ablation[results.ablation["condition"] == CRITICAL]
    rows = rows.merge(results.correct, on=KEY, validate="many_to_one")
    n = len(rows.drop_duplicates(["dataset", "item"]))
    tests = ("flipped", LATENT), ("flipped", SELF_EMPHASIS), ("log_perplexity_rise", SELF_EMPHASIS)
    for measure, other in tests:
        mapping, theirs = (
            mean_draws(rows[measure].where(rows["stage"] == stage), rows["source"])
            for stage in (SEMANTIC, other)
        )
        name = f"{measure.replace('_', ' ')}: {SEMANTIC} minus {other}"
        yield quantity("F5", name, mapping - theirs, n, ">", 0)


def _sensitivity(results: Results) -> Iterator[Quantity]:
    main = results.stage_counts(LENS)
    for reading in (HALF_K, DOUBLE_K):
        moved = results.stage_counts(reading)["present"].astype(int) - main["present"]
        for stage in (SEMANTIC, SELF_EMPHASIS):
            own = main["stage"] == stage
            size = np.abs(mean_draws(moved[own], main.loc[own, "source"]))
            name = f"move in the share of items with {stage}, at {reading}"
            yield quantity("F7", name, size, int(own.sum()), "<", 0.1)
