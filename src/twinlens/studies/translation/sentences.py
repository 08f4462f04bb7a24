"""The sentence pairs of a direction, and more sentences to fit a tuned lens on."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.datasets.archives import member, members
from twinlens.datasets.flores import file_name, read_flores
from twinlens.tables.reading import read_columns

EXAMPLE_WORDS = 8, 25


def read_pairs(
    files: Mapping[str, Any], direction: str, columns: Mapping[str, str]
) -> pd.DataFrame:
    """`source` and `reference`. A user's table keeps each row's number, and its other columns."""
    if "own" not in files:
        return read_flores(files["flores"], direction.split("-"))
    table = read_columns(files["own"], ["source", "reference|target"], rename=columns, others=True)
    theirs = table.columns.drop(["source", "reference"])
    table = table.rename(columns={name: f"{name}_input" for name in theirs})
    return table.reset_index(names="row")


def spare_sentences(files: Mapping[str, Any], direction: str) -> list[str]:
    """Flores's dev split, or beside the packaged samples, WordNet's example sentences."""
    if "wordnet" in files:
        quoted = re.findall(r'"([^"]+)"', member(files["wordnet"], "data.verb"))
        fitting = [
            text for text in quoted if EXAMPLE_WORDS[0] <= len(text.split()) <= EXAMPLE_WORDS[1]
        ]
        return [
            f"{text[0].upper()}{text[1:].rstrip('.')}." for text in fitting if text[-1] not in "?!"
        ]
    if "flores" not in files:
        return []
    source = Path(files["flores"][0])
    root = source.parents[1] / "dev" if source.suffix == ".devtest" else source
    name = file_name(direction.split("-")[0]).removesuffix("test")
    found = members(root, name) if root.exists() else ()
    return [line.strip() for _, text in found for line in text.split("\n") if line.strip()]
