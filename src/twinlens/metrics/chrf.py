"""chrF's counts for a sentence, and its score from summed counts.

sacrebleu offers neither in public, so this is the one home of its private calls. Where a release
lacks them, the definition (Popović, 2015) gives the same numbers.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import CHRF

ORDERS, BETA = 6, 2


def statistics(metric: CHRF, output: str, references: Sequence[str]) -> list[int]:
    """For each order, the n-grams of the output, of its best reference, and of both."""
    if hasattr(metric, "_extract_corpus_statistics"):
        return metric._extract_corpus_statistics([output], [[text] for text in references])[0]
    return max((_counts(output, text) for text in references), key=_score)


def scores(metric: CHRF, totals: np.ndarray) -> np.ndarray:
    """A score for each row of summed statistics."""
    if hasattr(metric, "_compute_f_score"):
        return np.array([metric._compute_f_score(row) for row in totals.tolist()])
    return np.array([_score(row) for row in totals.tolist()])


def _counts(output: str, reference: str) -> list[int]:
    counts = []
    for order in range(1, ORDERS + 1):
        said, meant = _ngrams(output, order), _ngrams(reference, order)
        counts += [said.total() if meant else 0, meant.total(), (said & meant).total()]
    return counts


def _ngrams(text: str, order: int) -> Counter[str]:
    letters = "".join(text.split())
    return Counter(letters[start : start + order] for start in range(len(letters) - order + 1))


def _score(counts: Sequence[float]) -> float:
    said, meant, shared = np.reshape(counts, (ORDERS, 3)).T
    if not shared.any():
        return 0.0
    used = (said > 0) & (meant > 0)
    precision, recall = (np.mean(shared[used] / total[used]) for total in (said, meant))
    return float(100 * (1 + BETA**2) * precision * recall / (BETA**2 * precision + recall))
