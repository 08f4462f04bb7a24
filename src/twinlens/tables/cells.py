"""Lists, chats and mixed types in a table's cells, and how they are spelled as text."""

import ast
import csv
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinlens.arguments import plain
from twinlens.files import atomic

# Text that already starts with the guarding ' gets another, so that reading can take one off.
FORMULA = re.compile(r"'*\s*[=+\-@]")


def is_blank(cell: Any) -> bool:
    """Whether a cell is missing, or holds only spaces."""
    if isinstance(cell, str):
        return not cell.strip()
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def is_chat(given: Any) -> bool:
    """Whether `given` is a list of messages."""
    is_list = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return is_list and len(given) > 0 and isinstance(given[0], Mapping) and "role" in given[0]


def as_list(cell: Any) -> Any:
    """A list from an array, or from how JSON or Python spells one. Other cells stay as they are.

    A missing cell is None.
    """
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, tuple) else plain(cell)
    if cell.startswith("[") and cell.rstrip().endswith("]"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = ast.literal_eval(cell)
            # NumPy's ['a' 'b'] has no commas, and Python would take it for ['ab'].
            if isinstance(parsed, list) and (len(parsed) > 1 or repr(parsed) == cell):
                return parsed
    return cell


def as_answers(cell: Any) -> Any:
    """Like `as_list`, but only a list of texts is read out of text: an answer may be "[1]"."""
    listed = as_list(cell)
    return cell if isinstance(cell, str) and set(map(type, listed)) != {str} else listed


def as_prompt(cell: Any) -> Any:
    """The text or the chat that a cell holds."""
    if is_chat(messages := as_list(cell) if isinstance(cell, str) else cell):
        return list(messages)
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            if as_prompt(text := json.loads(cell)) != text:
                return text
    return cell


def input_cell(given: Any) -> str:
    """A prompt or a clip's name as a cell of the column `input`. `as_prompt` undoes this."""
    if is_chat(given):
        return as_json(given)
    text = str(given)
    return text if as_prompt(text) == text else as_json(text)  # or it would come back as a chat


def as_json(cell: Any) -> str:
    """A cell, or a row, as JSON."""
    return json.dumps(_json_value(cell), ensure_ascii=False)


def as_text(cell: Any) -> str | None:
    """A cell as text, with a list as JSON. A missing cell stays missing."""
    cell = plain(cell)
    if isinstance(cell, list | tuple | dict):
        return as_json(cell)
    return None if cell is None else str(cell)


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """The table with one type to a column, as Parquet needs."""
    return table.assign(**{name: _unmixed(table[name]) for name in table if _is_mixed(table[name])})


def write_csv(table: pd.DataFrame, path: str | Path, separator: str = ",") -> None:
    with atomic(path) as scratch:
        scratch.write_text(csv_text(table, separator), encoding="utf-8", newline="")


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    """With lists as JSON, and text such that no spreadsheet runs it as a formula."""
    texts = table.select_dtypes(exclude=["number", "bool"]).astype(object).map(_guarded)
    # Before Python 3.13, a lone carriage return is quoted only if all text is.
    has_return = any("\r" in str(cell) for name in texts for cell in (name, *texts[name]))
    quoting: Any = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    guarded = table.assign(**texts).rename(columns=_guarded)
    return guarded.to_csv(sep=separator, index=False, lineterminator="\n", quoting=quoting)


def unguarded(cell: str) -> str:
    """A text as it was before `write_csv`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _guarded(cell: Any) -> str | None:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else as_text(cell)


def _is_mixed(column: pd.Series) -> bool:
    """Whether Arrow has no one type for a column's cells."""
    if column.dtype != object:
        return False
    try:
        return "struct<>" in str(pa.array(column, from_pandas=True).type)
    except (pa.ArrowException, OverflowError):
        return True


def _unmixed(column: pd.Series) -> pd.Series:
    """Beside lists of answers, one answer becomes a list too. Any other mixture becomes text."""
    cells = [plain(cell) for cell in column]
    if any(map(is_chat, cells)) or not any(isinstance(cell, list) for cell in cells):
        return column.map(as_text)
    lists = [cell if isinstance(cell, list | None) else [cell] for cell in cells]
    return pd.Series([parts and list(map(as_text, parts)) for parts in lists], column.index, object)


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
