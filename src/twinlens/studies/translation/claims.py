"""The tests of claims D7 and D8, for one model under one lens."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from twinlens.metrics.bootstrap import difference, mean_draws, ratio
from twinlens.studies.quantities import Quantity, not_run, quantity

HIGH, FROM_LOW, INTO_LOW = "high-resource", "from low-resource", "into low-resource"


def translation_claims(
    scores: pd.DataFrame, draws: pd.DataFrame, ted_is_on: bool
) -> Iterator[Quantity]:
    """Rows of one `sentence` are resampled together, whatever their direction."""
    yield _middle_share(scores, draws[draws["measure"] == "bleu"])
    yield _falling_repetition(scores)
    yield _reordering(scores, ted_is_on)


def mean_of(draws: pd.Series) -> np.ndarray:
    """The draws of a mean over directions."""
    return np.mean(draws.tolist(), axis=0)


def _middle_share(scores: pd.DataFrame, bleu: pd.DataFrame) -> Quantity:
    low, top = bleu["resource"] == INTO_LOW, scores["layer"].max()
    if not low.any() or low.all():
        which = "every" if low.any() else "no"
        return not_run("D7", f"{which} direction goes into a low-resource language")

    def share(rows: pd.DataFrame) -> np.ndarray:
        return ratio(*(mean_of(rows.loc[rows["layer"] == at, "draws"]) for at in (top // 2, top)))

    # The directions of Flores share their sentences, and a user's files are already `unpaired`.
    gap = difference(share(bleu[~low]), share(bleu[low]), paired=True)
    name = "middle layer's BLEU as a share of the top's: others minus into low-resource"
    fewest = scores.groupby(scores["resource"] == INTO_LOW)["sentence"].nunique().min()
    reason = "the top layer's BLEU is zero"
    return quantity("D7", name, gap, _count(scores), ">", 0, fewest=fewest, undefined=reason)


def _falling_repetition(scores: pd.DataFrame) -> Quantity:
    early, units = scores["layer"] <= scores["layer"].max() / 2, scores["sentence"]
    halves = (mean_draws(scores["delta_rep"].where(half), units) for half in (early, ~early))
    name, fall = "ΔREP, first half of layers minus second", difference(*halves, paired=True)
    return quantity("D8", name, fall, _count(scores), ">", 0, fewest=units.nunique())


def _reordering(scores: pd.DataFrame, is_on: bool) -> Quantity:
    rows = scores.reindex(columns=["dataset", "item", "sentence", "delta_ted"]).dropna()
    return quantity(
        "D8",
        "ΔTED" if len(rows) else "ΔTED (not measured)",
        mean_draws(rows["delta_ted"], rows["sentence"]),
        _count(rows),
        "<",
        0,
        rests_on=rows["dataset"].unique(),
        fewest=rows["sentence"].nunique(),
        undefined="no direction and layer qualified for ΔTED" if is_on else "ΔTED is off",
    )


def _count(rows: pd.DataFrame) -> int:
    return len(rows.drop_duplicates(["dataset", "item"]))
