"""WER, or CER where a script has no spaces, after a normalisation that keeps vowel marks."""

import jiwer

from twinlens.metrics.overlap import tokens
from twinlens.text.languages import has_spaces


def error_rate_name(language: str) -> str:
    return "WER" if has_spaces(language) else "CER"


def error_rate(output: str, reference: str, language: str) -> float:
    """Edits for each token of the reference, so it can pass 1. Undefined without a reference."""
    said, meant = (" ".join(tokens(text, language)) for text in (output, reference))
    return jiwer.wer(meant, said) if meant else float("nan")
