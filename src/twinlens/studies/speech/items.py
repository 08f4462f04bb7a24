"""One seeded sample of clips for both tasks, and each output's error rate and type."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import regex

from twinlens.datasets.speech import first_audible, read_common_voice, read_hub_copy, read_manifest
from twinlens.metrics.overlap import error_rate, error_rate_name, tokens
from twinlens.text.folding import is_empty

RIGHT = "right"
PARTLY_RIGHT = "partly right"
UNRELATED = "unrelated"
REPEATING = "repeating"
ONE_WORD = "one word"
EMPTY = "empty"

TYPES = (RIGHT, PARTLY_RIGHT, UNRELATED, REPEATING, ONE_WORD, EMPTY)

POOLED = "all"  # in place of a language


def read_clips(
    files: Mapping[str, Any], language: str, count: int, origin: str, split: str, seed: int
) -> pd.DataFrame:
    """From a manifest, a Common Voice folder, or else `count` or so from the hub's layout."""
    if "manifest" in files:
        return read_manifest(files["manifest"], language)
    if "validated" in files:
        return read_common_voice(files["validated"], files["covost"], split)
    return read_hub_copy(origin, language, split, count, seed)


def sample_clips(
    clips: pd.DataFrame, language: str, count: int, seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """The sample, with its audio as it was encoded, and the names of the clips left out.

    Clips that have a translation come first.
    """
    if language == "en":
        clips = clips.assign(translation=clips["sentence"])
    shuffled = clips.sample(frac=1, random_state=seed)
    sample = shuffled.sort_values("translation", key=lambda text: text == "", kind="stable")
    sample, left_out = first_audible(sample, count)
    sample = sample.reset_index(drop=True)
    if "audio" not in sample:
        sample["audio"] = [Path(path).read_bytes() for path in sample["path"]]
    names = [Path(path).name for path in sample["path"]]
    return sample.assign(path=names, language=language).reset_index(names="item"), left_out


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
        return EMPTY
    if error_rate(output, reference, language) <= right:
        return RIGHT
    said, meant = tokens(output, language), tokens(reference, language)
    if _loops(said, repeats) and not _loops(meant, repeats):
        return REPEATING
    if len(said) == 1:
        return ONE_WORD
    shared = (Counter(said) & Counter(meant)).total()
    return UNRELATED if shared < unrelated * len(meant) else PARTLY_RIGHT


def _loops(said: list[str], repeats: int) -> bool:
    """Whether one stretch, repeated back to back, makes up half of the text or more."""
    text = "".join(said)
    runs = regex.finditer(rf"(.+?)\1{{{repeats - 1},}}", text, overlapped=True)
    return any(2 * len(run[0]) >= len(text) for run in runs)
