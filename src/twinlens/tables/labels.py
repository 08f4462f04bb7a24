"""What a saved table says about its rows: their inputs, their targets, and the user's columns."""

import json
from typing import Any

import pandas as pd

from twinlens.tables.cells import natural, storable
from twinlens.tables.description import INPUT_COLUMNS, as_attrs, by_model, description_of
from twinlens.tables.headers import column_name
from twinlens.tables.inputs import Inputs

FOOTER_BYTES = 10**7  # of a Parquet file, where its description is
# Names by which a table's rows are told apart or drawn, whether or not this table has them.
RESERVED = ("model", "site", "position", "stage", "tokens", "target_text")


def stored_description(table: pd.DataFrame) -> dict[str, Any]:
    """The description, without the inputs of rows that were filtered out."""
    about = as_attrs(table.attrs)
    return _only(about, set(table["item"].tolist())) if "item" in table else about


def label_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    """`input` and `target_text`, where the description has them and the table does not."""
    wanted = {}
    if "item" in table and not table.columns.isin(INPUT_COLUMNS).any():
        wanted["input"] = "item", "inputs"
    if "target" in table and "target_text" not in table:
        wanted["target_text"] = "target", "target_text"
    labels = {}
    for name, (column, key) in wanted.items():
        cells: dict[int, object] = {}
        for rows in by_model(table).values():
            known = description_of(rows)[key]
            values = rows[column].items() if known else ()
            cells |= {row: known[value] for row, value in values if value in known}
        if cells:
            labels[name] = pd.Series(cells, dtype=object)
    return labels


def within_footer(
    table: pd.DataFrame, about: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Move inputs from a description to a column, if readers would refuse so large a footer."""
    if len(json.dumps(about)) < FOOTER_BYTES:
        return table, about
    return storable(table.assign(**label_columns(table))), _only(about, set())


def with_input_columns(table: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """A lens table with the columns of the rows that its items came from.

    One that has the name of a column of the lens, such as `target`, becomes `input_target`.
    """
    if inputs.rows is None or "item" not in table:
        return table
    columns = {}
    for header, cells in storable(inputs.rows).items():
        name = column_name(header) if column_name(header) in INPUT_COLUMNS else str(header)
        while name in table or name in columns or name in RESERVED:
            name = f"input_{name}"
        columns[name] = natural(cells).iloc[table["item"]].set_axis(table.index)
    return table.assign(**columns)


def _only(about: dict[str, Any], items: set[int]) -> dict[str, Any]:
    kept = dict(about)
    for key in ("inputs", "references"):
        if isinstance(about.get(key), list):
            values = enumerate(about[key] if items else [])
            kept[key] = [value if item in items else None for item, value in values]
    if "models" in about:
        kept["models"] = {name: _only(part, items) for name, part in about["models"].items()}
    return kept
