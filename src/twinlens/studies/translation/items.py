"""Sentences to translate or to fit a lens on, and the prompts that ask for a translation."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.datasets.archives import member, members
from twinlens.datasets.flores import file_name, read_flores
from twinlens.tables.reading import read_columns
from twinlens.text.languages import language_name

T5_FAMILIES = ("t5", "mt5", "umt5")
T5_PROMPT = "translate {source} to {target}: {text}"
EXAMPLE_WORDS = 8, 25


def sample_sentences(pairs: pd.DataFrame, direction: str, count: int, seed: int) -> pd.DataFrame:
    """`item` is the row's place in its file, so every Flores direction gets the same sentences."""
    sample = pairs.reset_index(names="item").sample(frac=1, random_state=seed).head(count)
    source, target = direction.split("-")
    return sample.assign(source_language=source, target_language=target)


def prompts(items: pd.DataFrame, template: str | None, model_type: str) -> list[str]:
    template = template or (T5_PROMPT if model_type in T5_FAMILIES else "{text}")
    return [
        template.replace("{source}", language_name(row.source_language))
        .replace("{target}", language_name(row.target_language))
        .replace("{text}", row.source)
        for row in items.itertuples()
    ]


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
