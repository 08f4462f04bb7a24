"""Columns of lists and of mixed types, in formats that hold only one plain type to a column."""

import ast
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinlens.arguments import plain

LIST_COLUMNS = (
    *("units", "token_ids", "tokens", "scores", "unit_contributions", "experts", "input_ids"),
)


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """The table with one type to a column, as Parquet needs. A mixed column becomes text."""
    mixed = {name: table[name].map(as_text) for name in table if is_mixed(table[name])}
    return table.assign(**mixed)


def natural(column: pd.Series) -> pd.Series:
    """A column of objects in the type of its cells. Whole numbers stay whole beside a gap."""
    kind = pd.api.types.infer_dtype(column)
    with_gaps = column.hasnans and kind in ("integer", "boolean", "floating")
    return column.convert_dtypes() if with_gaps else column.infer_objects()


def is_mixed(column: pd.Series) -> bool:
    """Whether Arrow has no one type for a column's cells."""
    if column.dtype != object:
        return False
    try:
        return "struct<>" in str(pa.array(column, from_pandas=True).type)
    except (pa.ArrowException, OverflowError):
        return True


def as_json(cell: Any) -> str:
    """A cell, or a row, as JSON."""
    return json.dumps(_json_value(cell), ensure_ascii=False)


def as_text(cell: Any) -> str | None:
    """A cell as text, with a list as JSON. A missing cell stays missing."""
    cell = plain(cell)
    if isinstance(cell, list | tuple | dict):
        return as_json(cell)
    return None if cell is None else str(cell)


def as_list(cell: Any) -> Any:
    """A list from an array, or from how JSON or Python spells one. Other cells stay as they are.

    A missing cell is None.
    """
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, tuple) else plain(cell)
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(parsed := ast.literal_eval(cell), list) and repr(parsed) == cell:
                return parsed
    return cell


def input_cell(given: Any) -> str:
    """A prompt or a clip's name as a cell of the column `input`. `as_prompt` undoes this."""
    if is_chat(given):
        return as_json(given)
    text = str(given)
    return text if as_prompt(text) == text else as_json(text)  # or it would come back as a chat


def as_prompt(cell: Any) -> Any:
    """The text or the chat that a cell holds."""
    if is_chat(messages := as_list(cell)):
        return messages
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            if as_prompt(text := json.loads(cell)) != text:
                return text
    return cell


def is_chat(given: Any) -> bool:
    """Whether `given` is a list of messages."""
    is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return is_list and len(given) > 0 and isinstance(given[0], Mapping) and "role" in given[0]


def _json_value(value: Any) -> Any:
    """JSON has no infinity, which becomes null, and no dates, which become text."""
    if isinstance(value, dict):
        return {str(key): _json_value(inner) for key, inner in value.items()}
    value = plain(value)
    if isinstance(value, list | tuple):
        return [_json_value(inner) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
