"""Columns of lists and of mixed types, in formats that hold only one plain type to a column."""

import ast
import json
import math
import re
from typing import Any

import pandas as pd
import pyarrow as pa

from twinlens.arguments import plain

LIST_COLUMNS = (
    *("units", "token_ids", "tokens", "scores", "unit_contributions", "experts", "input_ids"),
)
STRING_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
NUMBER = r"-?\d[\d.]*(?:e[-+]?\d+)?"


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
    """A list from an array, or from how JSON, Python or NumPy spell one. Other cells stay."""
    if not isinstance(cell, str):
        return plain(cell)
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell
    try:
        return json.loads(cell)
    except ValueError:
        # Taken one by one, since NumPy puts no commas between them.
        return [ast.literal_eval(part) for part in re.findall(f"{STRING_LITERAL}|{NUMBER}", cell)]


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
