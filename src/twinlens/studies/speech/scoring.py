"""Each layer's error rate and kind of output."""

from collections import Counter
from typing import Any

import pandas as pd
import regex

from twinlens.metrics.error_rate import error_rate, error_rate_name
from twinlens.metrics.overlap import tokens
from twinlens.studies.speech import types
from twinlens.text.folding import is_empty


def score(rows: pd.DataFrame, **thresholds: Any) -> pd.DataFrame:
    """Rows whose task has no reference are left out."""
    translating = rows["task"] == "translate"
    rows = rows.assign(
        reference=rows["sentence"].mask(translating, rows["translation"]),
        written_in=rows["language"].mask(translating, "en"),
    )
    rows = rows[~rows["reference"].map(is_empty)]
    cases = list(zip(rows["output"], rows["reference"], rows["written_in"], strict=True))
    return rows.drop(columns=["sentence", "translation", "written_in"]).assign(
        metric=rows["written_in"].map(error_rate_name),
        error_rate=[error_rate(*case) for case in cases],
        type=[output_type(*case, **thresholds) for case in cases],
    )


def output_type(
    output: str, reference: str, language: str, *, right: float, unrelated: float, repeats: int
) -> str:
    if is_empty(output):
        return types.EMPTY
    if error_rate(output, reference, language) <= right:
        return types.RIGHT
    said, meant = tokens(output, language), tokens(reference, language)
    if _loops(said, repeats) and not _loops(meant, repeats):
        return types.REPEATING
    if len(said) == 1:
        return types.ONE_WORD
    shared = (Counter(said) & Counter(meant)).total()
    return types.UNRELATED if shared < unrelated * len(meant) else types.PARTLY_RIGHT


def _loops(said: list[str], repeats: int) -> bool:
    """Whether one stretch, repeated back to back, makes up half of the text or more."""
    text = "".join(said)
    runs = regex.finditer(rf"(.+?)\1{{{repeats - 1},}}", text, overlapped=True)
    return any(2 * len(run[0]) >= len(text) for run in runs)
