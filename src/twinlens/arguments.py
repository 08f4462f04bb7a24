"""The checks that every public call makes of its arguments, before any model loads."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from itertools import islice
from numbers import Real
from reprlib import repr as brief
from typing import Any, overload

import pandas as pd

from twinlens import limits
from twinlens.errors import TwinlensError, suggest

# Whole numbers with a default of their own, where None means nothing.
NEVER_NONE = ("depth", "edges", "examples", "min_votes", "num_beams", "resamples", "seed", "top")


@dataclass(frozen=True)
class ShownCell:
    """A workbook's number or date, with the text that the user sees in its place, if known."""

    value: Any
    text: str | None

    def __repr__(self) -> str:
        return self.text or str(self.value)


@overload
def whole_number(name: str, value: None, lowest: int = 1) -> None: ...
@overload
def whole_number(name: str, value: float, lowest: int = 1) -> int: ...
def whole_number(name: str, value: Any, lowest: int = 1) -> int | None:
    """`value` as an int, from `lowest` to that name's limit. An optional one may be None."""
    if value is None and name not in NEVER_NONE:
        return None
    value = plain(value)
    if not is_whole(value):
        raise TwinlensError(f"{name} must be a whole number, not {brief(value)}.")
    if value < lowest:
        bound = "above zero" if lowest == 1 else f"at least {lowest}"
        raise TwinlensError(f"{name} must be {bound}, not {brief(value)}.")
    if value > limits.HIGHEST.get(name, math.inf):
        raise TwinlensError(f"{name} may be at most {limits.HIGHEST[name]:,}, not {brief(value)}.")
    return int(value)


def positive_number(name: str, value: Any) -> float | None:
    """`value` as a finite float above zero. None passes."""
    if value is None:
        return None
    value = plain(value)
    if not _is_number(value) or not 0 < value < math.inf:
        raise TwinlensError(f"{name} must be above zero and finite, not {brief(value)}.")
    return float(value)


def finite_number(name: str, value: Any) -> float:
    value = plain(value)
    if not _is_number(value) or not math.isfinite(value):
        raise TwinlensError(f"{name} must be a finite number, not {brief(value)}.")
    return float(value)


def flag(name: str, value: Any) -> bool | None:
    """True, False or None. The text "false" would otherwise count as true."""
    value = plain(value)
    if value is None:
        return None
    if not isinstance(value, int) or value not in (0, 1):
        raise TwinlensError(f"{name} must be True or False, not {brief(value)}.")
    return bool(value)


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """`value`, if it is one of the options."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise TwinlensError(f"Unknown {name} {brief(value)}. {suggest(str(value), options)}")
    return str(value)


def layer_numbers(layers: Any, name: str = "layers") -> list[int] | None:
    """One layer or several, in order and without repeats. None, for all of them, passes."""
    if layers is None:
        return None
    numbers = list(islice(layers, limits.INPUTS)) if is_many(layers) else [layers]
    if not numbers or any(number is None for number in numbers):
        raise TwinlensError(f"{name} must be a layer's number or a list of them, not {numbers}.")
    return sorted({whole_number(name, number, lowest=0) for number in numbers})


def one_each(name: str, values: Any, count: int) -> list[Any]:
    """A value for each of `count` inputs. One value serves all, and what is missing is None."""
    if not is_many(values):
        return [_cell(name, values)] * count
    if isinstance(values, Mapping | pd.DataFrame):
        raise TwinlensError(f"{name} must be one value or a list, not a {type(values).__name__}.")
    cells = list(islice(values, limits.INPUTS + 1))
    if len(cells) != count:
        raise TwinlensError(f"Got {len(cells)} {name} for {count} inputs.")
    return [_cell(f"{name}, item {item},", cell) for item, cell in enumerate(cells)]


def check_text(name: str, text: str) -> str:
    """`text`, unless it is too long or holds what no tokenizer or file can take."""
    if len(text) > limits.INPUT_CHARACTERS:
        raise TwinlensError(
            f"{name} has {len(text):,} characters, and the limit is {limits.INPUT_CHARACTERS:,}."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise TwinlensError(
            f"{name} is not valid Unicode: character {error.start + 1} is "
            f"{text[error.start]!a}. Save or type it as UTF-8."
        ) from None
    return text


def cell_text(name: str, cell: Any) -> str:
    """A table's cell as text. Spreadsheets store what looks like a number as one."""
    cell = cell.text if isinstance(cell, ShownCell) and cell.text else plain(cell)
    if not isinstance(cell, str | Real | Decimal):
        advice = "Format the column as text." if isinstance(cell, ShownCell | date | time) else ""
        raise TwinlensError(f"{name} must be text, not {brief(cell)}. {advice}".strip())
    value: Any = cell
    return check_text(name, str(int(value) if is_whole(value) else value))


def plain(value: Any) -> Any:
    """NumPy's and torch's values as Python's, and every kind of missing value as None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value


def is_many(value: Any) -> bool:
    """Whether `value` is a collection, and not one text or number."""
    if isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0:
        return False
    return isinstance(value, Iterable)


def is_whole(value: Any) -> bool:
    """Whether `value` is a number such as 7 or 7.0."""
    return _is_number(value) and (isinstance(value, int) or float(value).is_integer())


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _cell(name: str, value: Any) -> Any:
    value = plain(value)
    if isinstance(value, str):
        return check_text(name, value)
    # pandas turns a column of token ids into floats as soon as one is missing.
    return int(value) if is_whole(value) else value
