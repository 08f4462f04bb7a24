"""Giving columns their types back after a trip through a format that has few or none."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from twinlens.arguments import plain
from twinlens.tables.cells import LIST_COLUMNS, as_list

NESTED = "json"  # lists, and anything else that pandas holds as objects
TEXT = "text"  # in which an empty cell is empty text, and not a missing value
TRUTH = {"True": True, "False": False}
# Columns that are text even if every cell looks like a number.
TEXT_COLUMNS = (
    *("output", "input", "text", "prompt", "path", "reference", "model", "token", "target_text"),
    *("prediction_token", "random_prediction_token", "answer", "source_word"),
)
PLAIN_NUMBER = r"-?(?:(?:0|[1-9]\d{0,17})(?:\.\d+)?(?:e[-+]?\d+)?|inf)"


def column_types(table: pd.DataFrame) -> dict[str, str]:
    """Each column's type, by name."""
    return {str(name): _type_of(column) for name, column in table.items()}


def typed(cells: pd.DataFrame, types: Mapping[str, str]) -> pd.DataFrame:
    """Columns of the types given. Where none is given, of the type that the cells look like."""
    columns = {}
    for name in cells:
        column = cells[name].astype(object)
        columns[name] = _as_type(column, types[name]) if name in types else _guessed(column)
    return pd.DataFrame(columns)


def _type_of(column: pd.Series) -> str:
    if pd.api.types.infer_dtype(column) == "string":
        return TEXT if column.eq("").any() else "str"
    return NESTED if column.dtype == object else str(column.dtype)


def _as_type(column: pd.Series, name: str) -> pd.Series:
    if name == TEXT:
        return column.fillna("").astype("str")
    column = _without_empty(column)
    if name == NESTED:
        return _mapped(column, _from_json)
    if name in ("bool", "boolean"):
        column = _mapped(column, lambda cell: TRUTH.get(cell, cell))
    with suppress(TypeError, ValueError):  # a workbook keeps its description when it is edited
        if name.lower().startswith(("int", "uint")):
            column = _mapped(column, lambda cell: int(cell) if isinstance(cell, str) else cell)
        return column.astype(name)
    return _guessed(column)


def _guessed(column: pd.Series) -> pd.Series:
    if column.name in LIST_COLUMNS:
        return _mapped(_without_empty(column), as_list)
    if column.name in TEXT_COLUMNS and not any(isinstance(cell, list) for cell in column):
        return column.fillna("").astype("str")
    column = _without_empty(column)
    filled = column.dropna()
    if pd.api.types.infer_dtype(filled) == "string":
        if filled.isin(TRUTH).all():
            return _mapped(column, TRUTH.get).infer_objects()
        if filled.str.fullmatch(PLAIN_NUMBER).all():
            return _mapped(column, _number).infer_objects()
    return column.infer_objects()


def _without_empty(column: pd.Series) -> pd.Series:
    return _mapped(column, lambda cell: None if plain(cell) in (None, "") else cell)


def _mapped(column: pd.Series, change: Any) -> pd.Series:
    """Unlike `Series.map`, this turns no whole number into a float."""
    return pd.Series([change(cell) for cell in column], dtype=object, name=column.name)


def _from_json(cell: Any) -> Any:
    with suppress(TypeError, ValueError):
        return TRUTH[cell] if cell in TRUTH else json.loads(cell)
    return cell


def _number(cell: str | None) -> float:
    if cell is None:
        return float("nan")
    return int(cell) if cell.lstrip("-").isdigit() else float(cell)
