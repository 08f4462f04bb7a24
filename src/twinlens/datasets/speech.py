"""Clips with transcripts: from a manifest, a Common Voice folder, or the hub's CoVoST 2."""

import csv
import io
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from twinlens.datasets.archives import member
from twinlens.errors import TwinlensError
from twinlens.io.inputs import read_columns, read_text
from twinlens.text.languages import language_code

REGIONAL = {"sv": "sv-SE", "zh": "zh-CN"}


def covost_pair(language: str) -> str:
    """There is no English to English, so English clips come from the German set."""
    return "en_de" if language == "en" else f"{REGIONAL.get(language, language)}_en"


def read_manifest(path: str | Path, language: str) -> pd.DataFrame:
    """One language's rows. Paths count from the manifest's folder."""
    rows = read_columns(path, ["path", "language", "sentence"], ["translation"])
    spoken = rows["language"].map(language_code)
    if language not in set(spoken):
        raise TwinlensError(
            f"{path} has no clips in {language!r}, only in {', '.join(sorted(set(spoken)))}. "
            "Set `speech.languages`."
        )
    rows = rows[spoken == language]
    files = [str(Path(path).parent / name.replace("\\", "/")) for name in rows["path"]]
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
    """At least `count` clips, read from row groups taken at random, and from no others."""
    system, folder = fsspec.url_to_fs(root)
    pattern = f"{covost_pair(language)}/{split}-*.parquet"
    rows: list[dict] = []
    try:
        files = [pq.ParquetFile(system.open(f)) for f in sorted(system.glob(f"{folder}/{pattern}"))]
        groups = [(file, group) for file in files for group in range(file.num_row_groups)]
        for place in np.random.default_rng(seed).permutation(len(groups)):
            if len(rows) < count:
                file, group = groups[place]
                rows += file.read_row_group(group, ["audio", "sentence", "translation"]).to_pylist()
    except Exception as error:  # each file system raises errors of its own
        raise TwinlensError(f"Cannot read {root}: {error}") from error
    if not rows:
        raise TwinlensError(f"{root} has no manifest.tsv, no validated.tsv and no {pattern}.")
    texts = pd.DataFrame(rows)[["sentence", "translation"]].map(_unquoted)
    clips = [row["audio"] for row in rows]
    return texts.assign(path=[c["path"] for c in clips], audio=[c["bytes"] for c in clips])


def _table(text: str, name: str | Path, columns: list[str]) -> pd.DataFrame:
    options = {"quoting": csv.QUOTE_NONE, "escapechar": "\\", "na_filter": False, "dtype": str}
    try:
        return pd.read_csv(io.StringIO(text), sep="\t", usecols=columns, **options)
    except ValueError as error:
        raise TwinlensError(f"Cannot read {name}: {error}") from error


def _unquoted(text: str) -> str:
    wrapped = len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if wrapped else text
