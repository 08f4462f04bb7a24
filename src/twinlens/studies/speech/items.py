"""One seeded sample of clips, which serves both tasks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.datasets.speech import first_audible, read_common_voice, read_hub_copy, read_manifest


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
    """The sample, with its audio as it was encoded, and the names of empty clips left out.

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
