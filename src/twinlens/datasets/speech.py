"""Clips with transcripts: from a manifest, a Common Voice folder, or the hub's CoVoST 2."""

import csv
import io
import math
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from twinlens.datasets.archives import member
from twinlens.errors import TwinlensError, warn
from twinlens.tables.audio import RATE, NoSoundError, load_clip
from twinlens.tables.reading import clip_path, place_in, read_columns, read_text
from twinlens.text.languages import language_code

REGIONAL = {"sv": "sv-SE", "zh": "zh-CN"}
FETCHED_ROWS = 3_000  # of the hub's copy, to sample from: a fifth of a large test set
SPARE_SHARE = 0.05  # to stand in for clips that turn out to be empty or long
WINDOW_SECONDS = 30  # what Whisper hears at once


def covost_pair(language: str) -> str:
    """There is no English to English, so English clips come from the German set."""
    return "en_de" if language == "en" else f"{REGIONAL.get(language, language)}_en"


def read_manifest(path: str | Path, language: str) -> pd.DataFrame:
    """One language's rows. Paths count from the manifest's folder."""
    rows = read_columns(path, ["path", "language", "sentence"], ["translation"])
    codes = {}
    for number, spelling in rows["language"].drop_duplicates().items():
        try:
            codes[spelling] = language_code(spelling)
        except TwinlensError as error:
            raise TwinlensError(f"{place_in(path, number)}: {error}") from None
    spoken = rows["language"].map(codes)
    if language not in set(spoken):
        raise TwinlensError(
            f"{path} has no clips in {language!r}, only in {', '.join(sorted(set(spoken)))}. "
            "Set `speech.languages`."
        )
    rows = rows[spoken == language]
    files = [clip_path(path, name) for name in rows["path"]]
    return rows[["sentence", "translation"]].assign(path=files)


def read_common_voice(validated: str | Path, covost: str | Path, split: str) -> pd.DataFrame:
    """Join Common Voice's sentences to CoVoST's translations, which may still be in an archive."""
    text = read_text(covost) if Path(covost).suffix == ".tsv" else member(covost, "*.tsv")
    translations = _table(text, covost, ["path", "translation", "split"])
    sentences = _table(read_text(validated), validated, ["path", "sentence"])
    rows = translations[translations["split"] == split]
    rows = rows.merge(sentences.drop_duplicates("path"), on="path", validate="many_to_one")
    if rows.empty:
        raise TwinlensError(f"{validated} has none of the {split} clips of {covost}.")
    files = [str(Path(validated).parent / "clips" / name) for name in rows["path"]]
    return rows[["sentence", "translation"]].map(_unquoted).assign(path=files)


def read_hub_copy(root: str, language: str, split: str, count: int, seed: int) -> pd.DataFrame:
    """`count` clips and a few to spare, by as many speakers as possible.

    A speaker's clips lie together, so a few are taken from each of many row groups. The other
    groups are never fetched.
    """
    pattern = f"{covost_pair(language)}/{split}-*.parquet"
    wanted = count + math.ceil(SPARE_SHARE * count)
    rng = np.random.default_rng(seed)
    rows: list[dict] = []
    try:
        system, folder = fsspec.url_to_fs(root)
        files = [pq.ParquetFile(system.open(f)) for f in sorted(system.glob(f"{folder}/{pattern}"))]
        groups = [(file, group) for file in files for group in range(file.num_row_groups)]
        groups = [groups[place] for place in rng.permutation(len(groups))]
        sizes = [file.metadata.row_group(group).num_rows for file, group in groups]
        for (file, group), share in zip(groups, _shares(sizes, wanted), strict=True):
            if share:
                rows += _by_speaker(file.read_row_group(group), share, rng)
    except Exception as error:  # each file system raises errors of its own
        raise TwinlensError(f"Cannot read {root}: {error}") from error
    if not rows:
        raise TwinlensError(f"{root} has no manifest.tsv, no validated.tsv and no {pattern}.")
    texts = pd.DataFrame(rows)[["sentence", "translation"]].fillna("").map(_unquoted)
    clips = [row["audio"] for row in rows]
    return texts.assign(path=[c["path"] for c in clips], audio=[c["bytes"] or b"" for c in clips])


def first_audible(clips: pd.DataFrame, count: int) -> tuple[pd.DataFrame, list[str]]:
    """The first `count` clips that hold up to 30 s of sound, and the names of those passed over."""
    kept: list[int] = []
    faults = {}
    named = zip(clips.get("audio", clips["path"]), clips["path"], strict=True)
    for place, (clip, path) in enumerate(named):
        if len(kept) == count:
            break
        try:
            seconds = len(load_clip(clip, path)) / RATE
        except NoSoundError as error:
            faults[Path(path).name] = str(error)
            continue
        if seconds > WINDOW_SECONDS:
            faults[Path(path).name] = f"{path} lasts {seconds:.1f} s, over the study's 30 s."
        else:
            kept.append(place)
    if faults and not kept:
        raise TwinlensError(next(iter(faults.values())))
    if faults:
        warn(f"Left out {len(faults)} empty, damaged or long clip(s): {', '.join(faults)}.")
    return clips.iloc[kept], list(faults)


def _shares(sizes: list[int], wanted: int) -> list[int]:
    """How many rows to take from each group: evenly, from the first few that hold enough."""
    ends = np.cumsum(sizes)
    fetched = np.searchsorted(ends, max(wanted, FETCHED_ROWS)) + 1
    turns = sorted(
        (turn, group) for group, size in enumerate(sizes[:fetched]) for turn in range(size)
    )
    taken = Counter(group for _, group in turns[:wanted])
    return [taken[group] for group in range(len(sizes))]


def _by_speaker(group: pa.Table, count: int, rng: np.random.Generator) -> list[dict]:
    """Rows at random, with no speaker's second clip before every speaker's first."""
    order = rng.permutation(len(group))
    if "client_id" in group.column_names:
        speakers = group["client_id"].to_pandas().iloc[order]
        turn = speakers.groupby(speakers, dropna=False).cumcount()
        order = order[np.argsort(turn.to_numpy(), kind="stable")]
    return group.select(["audio", "sentence", "translation"]).take(order[:count]).to_pylist()


def _table(text: str, name: str | Path, columns: list[str]) -> pd.DataFrame:
    options = {"quoting": csv.QUOTE_NONE, "escapechar": "\\", "na_filter": False, "dtype": str}
    try:
        return pd.read_csv(io.StringIO(text), sep="\t", usecols=columns, **options)
    except ValueError as error:
        raise TwinlensError(f"Cannot read {name}: {error}") from error


def _unquoted(text: str) -> str:
    wrapped = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if wrapped else text
