"""Which call made a table, and which of its rows belong side by side."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError

# A table is known by its columns, since `attrs` do not survive a join. The first match counts.
COLUMNS = {
    "ffn_chain": {"item", "step", "layer", "kind", "source_layer", "source", "share", "tokens"},
    "ablate": {"item", "logit_before", "logit_after", "probability_before", "probability_after"},
    "ffn_lens": {"item", "layer", "tokens", "contribution"},
    "logit_lens": {"item", "layer", "tokens", "probability"},
    "decoder_lens": {"item", "layer", "output"},
    "score": {"layer", "score", "low", "high"},
}
TITLES = {
    "ffn_chain": "FFN chain",
    "ablate": "Ablation",
    "ffn_lens": "FFN Lens",
    "logit_lens": "Logit lens",
    "decoder_lens": "DecoderLens",
    "score": "Score by layer",
}
# What tells two rows of one call's table apart.
KEYS = ("item", "step", "layer", "site", "position")
EDGE_KEYS = ("kind", "source_layer", "source", "source_position")
# What tells two calls' rows apart, once their tables are joined.
VARIANTS = ("table", "model", "dataset", "task", "reading", "lens", "encoder_layer")


def kind_of(table: Any) -> str:
    """The name of the call that makes such a table."""
    if not isinstance(table, pd.DataFrame):
        raise TwinlensError(f"Expected a table from a lens, not a {type(table).__name__}.")
    for kind, needed in COLUMNS.items():
        if needed <= set(table.columns):
            return kind
    nearest = min(COLUMNS, key=lambda kind: len(COLUMNS[kind] - set(table.columns)))
    missing = ", ".join(sorted(COLUMNS[nearest] - set(table.columns)))
    raise TwinlensError(f"This is no lens's table. As one from {nearest}, it lacks: {missing}.")


def variants(rows: pd.DataFrame, apart: Sequence[str] = ()) -> pd.Series:
    """A name for the call that each row came from, or "" if all came from one.

    Columns in `apart` are shown some other way, and are left out of the name.
    """
    is_chain = "share" in rows and "step" in rows
    keys = [*KEYS, *apart, *EDGE_KEYS] if is_chain else [*KEYS, *apart]
    keys = [key for key in keys if key in rows]
    named = [name for name in VARIANTS if name in rows and name not in apart]
    named = [name for name in named if rows[name].nunique(dropna=False) > 1]
    if "table" in named and not rows.duplicated([*keys, "table"]).any():
        named = ["table"]  # the user's own name says it all
    if rows.duplicated([*keys, *named]).any():
        named += _separating(rows, [*keys, *named])
    parts = [_spelled(rows[name]) for name in named]
    repeat = rows.groupby([*keys, *named], dropna=False, sort=False).cumcount()
    if repeat.any():
        parts.append("table " + (repeat + 1).astype(str))
    if not parts:
        return pd.Series("", rows.index)
    return parts[0].str.cat(parts[1:], sep=", ") if parts[1:] else parts[0]


def _separating(rows: pd.DataFrame, keys: list[str]) -> list[str]:
    """A column that the user added to tell joined tables apart, if there is one."""
    tables = rows.groupby(keys, dropna=False).size().max()
    for name in reversed(rows.columns.drop(keys)):
        is_plain = rows[name].dtype != object or rows[name].map(pd.api.types.is_scalar).all()
        if is_plain and rows[name].nunique() == tables and not rows.duplicated([*keys, name]).any():
            return [name]
    return []


def _spelled(column: pd.Series) -> pd.Series:
    """Text stands for itself. A number needs its column's name."""
    if pd.api.types.is_string_dtype(column.dropna()):
        return column.fillna(f"no {column.name}").astype(str)
    return column.map(lambda value: f"{column.name} {value}")


def in_depth_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Sorted from the embedding to the top, with a `place` column that names each layer or site."""
    layer = rows["layer"].astype(int).astype(str)
    if "site" not in rows:
        return rows.assign(place=layer, depth=rows["layer"]).sort_values("depth", kind="stable")
    site = rows["site"].fillna("ffn")
    depth = rows["layer"] - 0.5 * (site == "attention")
    return rows.assign(place=layer + " " + site, depth=depth).sort_values("depth", kind="stable")


def at_depth(rows: pd.DataFrame) -> pd.DataFrame:
    """For a curve by layer, on which a layer's attention block lies half a step below it."""
    return in_depth_order(rows).assign(layer=lambda own: own["depth"])


def has(rows: pd.DataFrame, column: str) -> bool:
    """Whether the column is there and not all missing, as it may be in a part of a joined table."""
    return column in rows and bool(rows[column].notna().any())


def top_outputs(rows: pd.DataFrame, by: list[str]) -> pd.Series:
    """For rows in depth order, the output of each one's highest layer."""
    return rows.groupby(by, sort=False)["output"].transform("last")
