"""Table 3: how well each measure of uncertainty spots wrong answers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from twinlens.metrics.bootstrap import auroc_draws, difference, interval
from twinlens.studies.quantities import Quantity, quantity

LAMBDAS = 0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5
GAIN = "hybrid minus entropy"


def hybrid(items: pd.DataFrame, weight: float) -> pd.Series:
    """U = H (1 + λ I), where I says that no layer was Semantic Mapping."""
    return items["entropy"] * (1 + weight * items["unmapped"])


def uncertainty(items: pd.DataFrame, tuning_items: int, seed: int) -> tuple[pd.DataFrame, Quantity]:
    """The table, and claim F6's quantity.

    λ is chosen on some source words, at most half, and AUROC is measured on the others.
    """
    words = items["source"].drop_duplicates().sample(frac=1, random_state=seed)
    held_apart = items["source"].isin(words.head(min(tuning_items, len(words) // 2)))
    tuning, test = items[held_apart], items[~held_apart]
    weight = 0.0
    if tuning["correct"].nunique() == 2:
        weight = max(LAMBDAS, key=lambda w: roc_auc_score(~tuning["correct"], hybrid(tuning, w)))

    scores = {
        "max probability": -test["top_probability"],
        "margin": -test["margin"],
        "entropy": test["entropy"],
        "no Semantic Mapping": test["unmapped"],
        "hybrid": hybrid(test, weight),
    }
    draws = {
        name: auroc_draws(own, ~test["correct"], test["source"]) for name, own in scores.items()
    }
    scarcer = int(min(test["correct"].sum(), (~test["correct"]).sum()))  # the right, or the wrong
    rows: list[dict[str, Any]] = [
        {"method": name, **interval(own, len(test), scarcer)} for name, own in draws.items()
    ]
    gain = difference(draws["hybrid"], draws["entropy"], paired=True)
    rows.append({"method": GAIN, **interval(gain, len(test))})
    note = ""
    if np.isnan(gain[0]):
        note = (
            f"AUROC is undefined: every answer is {'right' if test['correct'].all() else 'wrong'}"
        )
    elif tuning["correct"].nunique() < 2:
        note = "λ stays 0: the tuning items are all right or all wrong"
    table = pd.DataFrame(rows).assign(**{"lambda": float(weight)}, note=note)
    notes: dict[str, Any] = {"fewest": scarcer, "undefined": note}
    return table, quantity("F6", f"AUROC, {GAIN}", gain, len(test), ">", 0, **notes)
