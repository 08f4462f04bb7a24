"""The tests of claims F1 to F7, for one model. Items are resampled by source word."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from twinlens.ffn.names import LATENT, OTHER, SELF_EMPHASIS, SEMANTIC
from twinlens.metrics.bootstrap import difference, mean_draws, ratio, sum_draws
from twinlens.studies.ffn.tables import KEY, Results
from twinlens.studies.ffn.variants import (
    CRITICAL,
    DOUBLE_K,
    HALF_K,
    LENS,
    MATCHED,
    RANDOM_KEYS,
    SHUFFLED,
)
from twinlens.studies.quantities import Quantity, not_run, quantity

CONTROLS = {SHUFFLED: "its shuffled rate", RANDOM_KEYS: "its rate through random units"}
NONE_RIGHT = "no answer was right"


def ffn_share(totals: pd.DataFrame, prefix: str = "") -> np.ndarray:
    """FFN contributions summed over items, divided by logits summed over items."""
    contributions = sum_draws(totals[f"{prefix}contribution"], totals["source"])
    return ratio(contributions, sum_draws(totals[f"{prefix}logit"], totals["source"]))


def translation_claims(results: Results) -> Iterator[Quantity]:
    totals = results.totals
    yield quantity("F1", "FFN share of the logit", ffn_share(totals), len(totals), ">", 0.5)
    yield from stage_order("F2", results)
    if results.correct.empty:
        yield from (not_run(claim, NONE_RIGHT) for claim in ("F4", "F5", "F7"))
        return
    yield _subspaces(results)
    yield from _ablation(results)
    yield from _sensitivity(results)


def stage_order(claim: str, results: Results) -> Iterator[Quantity]:
    """Latent Translation is what is left over, so order alone would hold for random keys too."""
    if results.correct.empty:
        yield not_run(claim, NONE_RIGHT)
        return
    lens = results.staged(LENS)
    for earlier, later in ((LATENT, SEMANTIC), (SEMANTIC, SELF_EMPHASIS)):
        name = f"mean layer of {later} minus that of {earlier}"
        sides = lens["stage"] == later, lens["stage"] == earlier
        yield _gap(claim, name, lens, "layer", *sides)

    def rate(rows: pd.DataFrame, stage: str) -> np.ndarray:
        return mean_draws((rows["stage"] == stage).where(rows["stage"].notna()), rows["source"])

    labelled = lens.dropna(subset="stage").drop_duplicates(KEY)
    count, datasets = len(labelled), labelled["dataset"]
    for control, words in CONTROLS.items():
        for stage in (SEMANTIC, SELF_EMPHASIS):
            lead = difference(rate(lens, stage), rate(results.staged(control), stage), paired=True)
            name = f"rate of {stage} minus {words}"
            yield quantity(claim, name, lead, count, ">", 0, rests_on=datasets)
    yield quantity(
        claim, "rate of Other", rate(lens, OTHER), count, "<", 0.5, rests_on=datasets, trials=count
    )


def _gap(
    claim: str, name: str, rows: pd.DataFrame, measure: str, first: pd.Series, second: pd.Series
) -> Quantity:
    """A measure's mean in some rows less that in others. It rests on the side with fewer items."""
    sides = [mean_draws(rows[measure].where(side), rows["source"]) for side in (first, second)]
    scarcer = min((rows[side].drop_duplicates(KEY) for side in (first, second)), key=len)
    return quantity(
        claim,
        name,
        difference(sides[0], sides[1], paired=True),
        len(scarcer),
        ">",
        0,
        rests_on=scarcer["dataset"],
        undefined="no item has one of the things that it compares",
    )


def _subspaces(results: Results) -> Quantity:
    rows = results.adjacent.dropna(subset=["stage", "next_stage"])
    same = rows["stage"] == rows["next_stage"]
    within = same & rows["stage"].isin([SEMANTIC, SELF_EMPHASIS])
    name = "adjacent similarity within the later stages minus across a change of stage"
    return _gap("F4", name, rows, "critical", within, ~same)


def _ablation(results: Results) -> Iterator[Quantity]:
    """Latent Translation has the most layers by far, so the matched run stands beside the test."""
    if results.ablation.empty:
        yield not_run("F5", "no right answer has a layer in any of the three stages")
        return
    harm = results.ablation.merge(results.correct, on=KEY, validate="many_to_one")
    tests = ("flipped", LATENT), ("flipped", SELF_EMPHASIS), ("log_perplexity_rise", SELF_EMPHASIS)
    for condition, note in ((CRITICAL, ""), (MATCHED, ", in equally many layers")):
        rows = harm[harm["condition"] == condition]
        for measure, other in tests:
            name = f"{measure.replace('_', ' ')}: {SEMANTIC} minus {other}{note}"
            sides = rows["stage"] == SEMANTIC, rows["stage"] == other
            yield _gap("F5", name, rows, measure, *sides) | {"judged": condition == CRITICAL}


def _sensitivity(results: Results) -> Iterator[Quantity]:
    main = results.stage_counts(LENS)
    for reading in (HALF_K, DOUBLE_K):
        moved = results.stage_counts(reading)["present"].astype(int) - main["present"]
        if reading not in results.variants:
            moved = moved * np.nan
        for stage in (SEMANTIC, SELF_EMPHASIS):
            own = main[main["stage"] == stage]
            size = np.abs(mean_draws(moved[own.index], own["source"]))
            name = f"move in the share of items with {stage}, at {reading}"
            notes = {"rests_on": own["dataset"], "undefined": f"{reading} could not be tried"}
            yield quantity("F7", name, size, len(own), "<", 0.1, **notes)
