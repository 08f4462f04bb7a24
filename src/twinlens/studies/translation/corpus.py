"""Corpus-level scores from per-sentence statistics."""

import numpy as np
import pandas as pd
from sacrebleu.metrics import BLEU, CHRF

from twinlens.metrics.bootstrap import sum_draws
from twinlens.metrics.overlap import corpus_scores


def corpus_draws(rows: pd.DataFrame, name: str) -> np.ndarray:
    """`bleu` or `chrf` for one direction and layer, with its bootstrap draws."""
    totals = sum_draws(np.stack(rows[f"{name}_statistics"].tolist()), rows["item"])
    return corpus_scores(BLEU() if name == "bleu" else CHRF(), totals)


def pairs_to_align(scores: pd.DataFrame, min_bleu: float) -> pd.DataFrame:
    """The layers good enough to parse, as item, layer, source, output and reference."""
    if scores.empty:
        return pd.DataFrame(columns=["item", "layer", "source", "output", "reference"])
    good = scores.groupby("layer").filter(lambda rows: corpus_draws(rows, "bleu")[0] > min_bleu)
    return good[["item", "layer", "source", "output", "reference"]].sort_values(["item", "layer"])
