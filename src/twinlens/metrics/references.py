"""Matching the rows of a lens's table with the references of their items."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from twinlens.arguments import cell_text, is_many, plain
from twinlens.errors import TwinlensError, warn
from twinlens.tables.headers import find_column


def with_references(table: Any, references: Any) -> pd.DataFrame:
    """The rows that have any, with their texts as a list in `references`."""
    if not isinstance(table, pd.DataFrame) or not {"item", "layer", "output"} <= set(table):
        raise TwinlensError("Expected a table from decoder_lens, with item, layer and output.")
    rows = table.reset_index(drop=True)
    cells = zip(rows["item"], _cells(rows, references), strict=True)
    rows = rows.assign(
        references=pd.Series([_texts(item, cell) for item, cell in cells], dtype=object),
        output=rows["output"].fillna("").astype(str),  # pandas reads an empty cell as missing
    )
    has_any = rows["references"].map(bool).astype(bool)
    if not has_any.any():
        raise TwinlensError("No row of the table has a reference.")
    if missing := rows.loc[~has_any, "item"].unique().tolist():
        warn(f"{len(missing)} item(s) have no reference and are left out, such as {missing[0]}.")
    return rows[has_any]


def _cells(rows: pd.DataFrame, references: Any) -> list[Any]:
    if references is None:
        found = [find_column(rows, name) for name in ("references", "reference")]
        if any(found):
            return rows[found[0] or found[1]].tolist()
        if "references" not in rows.attrs:
            raise TwinlensError("Give references, since the table has no column 'reference'.")
        references = dict(enumerate(rows.attrs["references"]))
    if isinstance(references, Mapping) and "task" in rows and set(rows["task"]) <= set(references):
        parts = [
            pd.Series(_cells(own, references[task]), own.index, object)
            for task, own in rows.groupby("task")
        ]
        return pd.concat(parts).sort_index().tolist()
    if isinstance(references, Mapping):
        return [references.get(item) for item in rows["item"]]
    if isinstance(references, pd.DataFrame):
        references = _cells(references, None)
    given = list(references) if is_many(references) else [references]
    inputs = len(rows.attrs.get("inputs") or ())
    if len(given) != inputs if inputs else len(given) <= rows["item"].max():
        count = inputs or rows["item"].max() + 1
        raise TwinlensError(f"Got {len(given)} references for {count} inputs.")
    return [given[item] for item in rows["item"]]


def _texts(item: int, cell: Any) -> list[str]:
    parts = map(plain, cell if is_many(cell) else [cell])
    texts = [cell_text(f"The reference of item {item}", part) for part in parts if part is not None]
    return [text for text in texts if text.strip()]
