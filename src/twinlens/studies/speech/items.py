"""One seeded sample of clips, which serves both tasks."""

from pathlib import Path

import pandas as pd

from twinlens.io.audio import check_clip


def sample_clips(clips: pd.DataFrame, language: str, count: int, seed: int) -> pd.DataFrame:
    """Clips that have a translation come first. The table holds their audio, as it was encoded."""
    if language == "en":
        clips = clips.assign(translation=clips["sentence"])
    shuffled = clips.sample(frac=1, random_state=seed)
    sample = shuffled.sort_values("translation", key=lambda text: text == "", kind="stable")
    sample = sample.head(count).reset_index(drop=True)
    for clip, path in zip(sample.get("audio", sample["path"]), sample["path"], strict=True):
        check_clip(clip, path)
    if "audio" not in sample:
        sample["audio"] = [Path(path).read_bytes() for path in sample["path"]]
    names = [Path(path).name for path in sample["path"]]
    return sample.assign(path=names, language=language).reset_index(names="item")
