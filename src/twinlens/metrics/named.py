"""The metrics that a user can name. Each counts in an output, and scores summed counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jiwer
import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF

from twinlens.errors import warn
from twinlens.metrics.bootstrap import ratio
from twinlens.metrics.names import CER, CONTAINS, EXACT, WER
from twinlens.metrics.overlap import bleu_for, corpus_scores, sentence_statistics
from twinlens.text.folding import fold, words
from twinlens.text.languages import has_spaces

UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
IN_A_WORD = rf"(?!{UNSPACED.pattern})[\p{{L}}\p{{N}}\p{{M}}]"


@dataclass(frozen=True)
class Metric:
    """`count` takes an output, its references and their language."""

    name: str
    count: Callable[[str, Sequence[str], str], Sequence[int]]
    from_totals: Callable[[np.ndarray], np.ndarray]
    threshold: float  # of a right output, unless the user gives another
    lower_is_better: bool = False

    def statistics(
        self, outputs: Sequence[str], references: Sequence[Sequence[str]], language: str | None
    ) -> np.ndarray:
        """(outputs, counts). Layers often agree, so each distinct output is counted once."""
        cases = list(zip(outputs, map(tuple, references), strict=True))
        counts = {case: self.count(*case, language or "en") for case in set(cases)}
        return np.array([counts[case] for case in cases])

    def own_scores(self, statistics: np.ndarray) -> np.ndarray:
        """Each output's score by itself."""
        if self.name == "BLEU":  # or a right output of three words would score zero
            return corpus_scores(BLEU(effective_order=True), statistics)
        return self.from_totals(statistics)

    def is_right(self, scores: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Whether each output's own score is good enough."""
        bound = self.threshold if threshold is None else threshold
        return scores <= bound if self.lower_is_better else scores >= bound - 1e-9

    def rule(self, threshold: float | None = None) -> str:
        """When an output is right, in words."""
        if self.name in (EXACT, CONTAINS):
            return f"the output {'is' if self.name == EXACT else 'contains'} a reference"
        bound = self.threshold if threshold is None else threshold
        return f"{self.name} of {bound:g} or {'less' if self.lower_is_better else 'more'}"


def metric_for(name: str, language: str | None, references: Sequence[Sequence[str]]) -> Metric:
    """The metric of that name. For a language that is written without spaces, WER becomes CER."""
    if name in (WER, "BLEU") and not language and _lack_spaces(references):
        warn(f"{name} counts words, and these references have no spaces. Give their language.")
    return METRICS[CER if name == WER and language and not has_spaces(language) else name]


def share(totals: np.ndarray) -> np.ndarray:
    """The first count over the second."""
    return ratio(totals[:, 0], totals[:, 1])


def _lack_spaces(references: Sequence[Sequence[str]]) -> bool:
    return 2 * sum(bool(UNSPACED.search(own[0])) for own in references) > len(references)


def _bare(text: str) -> str:
    """Ignoring case, Unicode form, extra spaces and a final stop."""
    return regex.sub(r"(?<=.)[.。]$", "", fold(text)).strip()


def _exact(output: str, references: Sequence[str], language: str) -> list[int]:
    return [_bare(output) in map(_bare, references), 1]


def _contains(output: str, references: Sequence[str], language: str) -> list[int]:
    """As whole words, so that 4 is not found in 14."""
    said = fold(output)
    for text in map(_bare, references):
        before = f"(?<!{IN_A_WORD})" if regex.match(IN_A_WORD, text[0]) else ""
        after = f"(?!{IN_A_WORD})" if regex.match(IN_A_WORD, text[-1]) else ""
        if regex.search(before + regex.escape(text) + after, said):
            return [1, 1]
    return [0, 1]


def _edits(output: str, references: Sequence[str], language: str, *, letters: bool) -> list[int]:
    """The edits to the nearest reference, and its length."""

    def spaced(text: str) -> str:
        return " ".join("".join(words(text)) if letters else words(text))

    found = []
    for meant in map(spaced, references):
        aligned = jiwer.process_words(meant, spaced(output))
        edits = aligned.substitutions + aligned.deletions + aligned.insertions
        found.append([edits, len(meant.split())])
    return min(found, key=lambda counts: counts[0] / max(counts[1], 1))


def _bleu(output: str, references: Sequence[str], language: str) -> list[int]:
    return sentence_statistics(bleu_for(language), [output], [references])[0]


def _chrf(output: str, references: Sequence[str], language: str) -> list[int]:
    return sentence_statistics(CHRF(), [output], [references])[0]


METRICS = {
    metric.name: metric
    for metric in (
        Metric(EXACT, _exact, share, 1),
        Metric(CONTAINS, _contains, share, 1),
        Metric("chrF", _chrf, partial(corpus_scores, CHRF()), 50),
        Metric("BLEU", _bleu, partial(corpus_scores, BLEU()), 30),
        Metric(WER, partial(_edits, letters=False), share, 0.1, lower_is_better=True),
        Metric(CER, partial(_edits, letters=True), share, 0.1, lower_is_better=True),
    )
}
