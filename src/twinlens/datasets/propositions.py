"""The published logic data: PropRandom35, and the DecoderLens authors' evaluation sets."""

from pathlib import Path

import pandas as pd

from twinlens.datasets.generated_formulas import is_held_out
from twinlens.errors import TwinlensError
from twinlens.tables.reading import read_lines
from twinlens.text.formulas import check_formula, parse_assignment, spell, symbols


def read_labelled(path: str | Path) -> pd.DataFrame:
    """Formula lines and assignment lines take turns. Those with nothing to assign are dropped."""
    rows = []
    lines = read_lines(path)
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if parse_assignment(line) is None:
            formula = _spaced(line, path)
            if assignment := parse_assignment(following):
                rows.append((formula, spell(assignment)))
    if not rows:
        raise TwinlensError(f"{path} has no formula with an assignment on the line after it.")
    return pd.DataFrame(rows, columns=["formula", "label"])


def read_formulas(path: str | Path) -> list[str]:
    """Distinct formulas, one a line."""
    return list(dict.fromkeys(_spaced(line, path) for line in read_lines(path)))


def read_short_tests(path: str | Path) -> list[str]:
    """The part of PropRandom12 to test on, and so to keep out of training.

    The whole set covers most of the shortest formulas, and a model that saw none of them would be
    tested on lengths that it never learned. The part is the same that generated data holds out.
    """
    formulas = [formula for formula in read_formulas(path) if is_held_out(formula)]
    if not formulas:
        raise TwinlensError(f"{path} has too few formulas to hold one in ten out for testing.")
    return formulas


def _spaced(line: str, path: str | Path) -> str:
    try:
        check_formula(line)
    except TwinlensError as error:
        raise TwinlensError(f"In {path}: {error}") from error
    return " ".join(symbols(line))
