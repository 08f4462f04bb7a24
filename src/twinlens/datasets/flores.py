"""Flores-101: the same sentences, line for line, in every language."""

from pathlib import Path

import pandas as pd

from twinlens.datasets.archives import member
from twinlens.errors import TwinlensError
from twinlens.tables.reading import read_text
from twinlens.text.languages import language_code, three_letter_code

ARCHIVE = "flores101_dataset.tar.gz"
# Where the file is not named by the language's usual three-letter code.
IRREGULAR = {
    "az": "azj",
    "fuv": "ful",
    "pbt": "pus",
    "fil": "tgl",
    "ku": "ckb",
    "nb": "nob",
    "ne": "npi",
    "no": "nob",
    "or": "ory",
    "sw": "swh",
}


def file_name(language: str) -> str:
    """The name of a language's file in the archive."""
    code = language_code(language)
    if code == "zh":
        traditional = any(mark in language.lower() for mark in ("hant", "trad", "tw", "hk"))
        return "zho_trad.devtest" if traditional else "zho_simpl.devtest"
    return f"{IRREGULAR.get(code) or three_letter_code(code)}.devtest"


def read_flores(paths: list[str], languages: list[str]) -> pd.DataFrame:
    """Each side's path is the archive, or that language's own file."""
    source, reference = (
        (read_text(path) if path.endswith(".devtest") else member(path, file_name(language)))
        .rstrip()
        .split("\n")
        for path, language in zip(paths, languages, strict=True)
    )
    if len(source) != len(reference):
        names = " and ".join(Path(path).name for path in paths)
        raise TwinlensError(f"{names} have {len(source)} and {len(reference)} lines.")
    return pd.DataFrame({"source": source, "reference": reference}).map(str.strip)
