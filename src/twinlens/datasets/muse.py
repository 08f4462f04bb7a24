"""MUSE dictionaries: an English word and a translation on each line, the commonest first."""

from pathlib import Path

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.tables.reading import read_text


def read_muse(path: str | Path) -> pd.DataFrame:
    pairs = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        pair = line.strip().split("\t") if "\t" in line.strip() else line.split()
        if len(pair) != 2:
            raise TwinlensError(
                f"{path}, line {number}, is not an English word and its translation, "
                "with a space or a tab between them."
            )
        pairs.append((pair[0].strip().lower(), pair[1].strip()))
    if not pairs:
        raise TwinlensError(f"{path} is empty.")
    return pd.DataFrame(pairs, columns=["source", "translation"])
