"""BLEU, chrF and repetition, from per-sentence statistics that a bootstrap can resample."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from twinlens.text.folding import words
from twinlens.text.languages import has_spaces, language_code


def bleu_for(language: str) -> BLEU:
    """Any spelling of a language gets one tokeniser. Scripts without spaces go by character."""
    by_character = "zh" if language_code(language) == "zh" else "char"
    return BLEU(tokenize="13a" if has_spaces(language) else by_character)


def sentence_statistics(
    metric: BLEU | CHRF, outputs: Sequence[str], references: Sequence[str]
) -> list[list[int]]:
    return metric._extract_corpus_statistics(outputs, [references])


def corpus_scores(metric: BLEU | CHRF, totals: np.ndarray) -> np.ndarray:
    """A score for each row of summed statistics."""
    return np.array([metric._compute_score_from_stats(row).score for row in totals.tolist()])


def tokens(text: str, language: str) -> list[str]:
    """Words, or characters where the script has no spaces."""
    return words(text) if has_spaces(language) else list("".join(words(text)))


def delta_rep(output: str, reference: str, language: str) -> int:
    """ΔREP: how much more often the output has its commonest token than the reference has its."""
    ours, theirs = (
        max(Counter(tokens(text, language)).values(), default=0) for text in (output, reference)
    )
    return ours - theirs
