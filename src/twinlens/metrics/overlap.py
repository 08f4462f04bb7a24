"""BLEU, chrF and repetition, from per-sentence statistics that a bootstrap can resample."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from twinlens.metrics import chrf
from twinlens.text.folding import words
from twinlens.text.languages import has_spaces, language_code


@cache
def bleu_for(language: str) -> BLEU:
    """Any spelling of a language gets one tokeniser. Scripts without spaces go by character."""
    by_character = "zh" if language_code(language) == "zh" else "char"
    return BLEU(tokenize="13a" if has_spaces(language) else by_character)


def sentence_statistics(
    metric: BLEU | CHRF, outputs: Sequence[str], references: Sequence[str | Sequence[str]]
) -> list[list[int]]:
    """Counts that sum over sentences. A sentence may have several references."""
    listed = [[own] if isinstance(own, str) else list(own) for own in references]
    pairs = zip(outputs, listed, strict=True)
    if isinstance(metric, CHRF):
        return [chrf.statistics(metric, output, own) for output, own in pairs]
    scores = (metric.corpus_score([output], [[text] for text in own]) for output, own in pairs)
    return [[own.sys_len, own.ref_len, *own.counts, *own.totals] for own in scores]


def corpus_scores(metric: BLEU | CHRF, totals: np.ndarray) -> np.ndarray:
    """A score for each row of summed statistics."""
    if isinstance(metric, CHRF):
        return chrf.scores(metric, totals)
    scores = (
        BLEU.compute_bleu(
            counts[:4], counts[4:], length, reference_length, "exp", None, metric.effective_order
        )
        for length, reference_length, *counts in totals.astype(int).tolist()
    )
    return np.array([own.score for own in scores])


def signature(metric: BLEU | CHRF) -> str:
    """sacrebleu's record of a metric's settings, for one reference."""
    metric.corpus_score([""], [[""]])  # it learns the number of references by scoring
    return str(metric.get_signature())


def tokens(text: str, language: str) -> list[str]:
    """Words, or characters where the script has no spaces."""
    return words(text) if has_spaces(language) else list("".join(words(text)))


def delta_rep(output: str, reference: str, language: str) -> int:
    """ΔREP: how much more often the output has its commonest token than the reference has its."""
    ours, theirs = (
        max(Counter(tokens(text, language)).values(), default=0) for text in (output, reference)
    )
    return ours - theirs
