"""The units that many prompts have in common."""

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.tables.cells import as_list
from twinlens.tables.kinds import kind_of


def rank_units(table: pd.DataFrame) -> pd.DataFrame:
    """Rank the units of a table by what they add over all its prompts.

    Args:
        table: Rows of `ffn_lens` or `trace`, for one model.

    Returns:
        A row for each unit, largest first: layer, unit, the `count` and `share` of the items that
        name it, and its mean `effect`, in which an item that does not name it counts as 0.
    """
    kind = kind_of(table).name
    if kind == "ffn_lens" and {"units", "unit_contributions"} <= set(table):
        lists = [name for name in ("units", "unit_contributions", "experts") if name in table]
        rows = table.assign(**table[lists].map(as_list)).explode(lists)
        names = {"units": "unit", "unit_contributions": "effect", "experts": "expert"}
    elif kind == "trace":
        rows, names = table[table["kind"] == "unit"], {"index": "unit"}
    else:
        raise TwinlensError(f"rank_units takes the units of ffn_lens or trace, and not of {kind}.")
    if any(rows[name].nunique() > 1 for name in ("model", "weights") if name in rows):
        raise TwinlensError("This table holds several models' units. Keep those of one.")

    rows = rows.rename(columns=names).astype({"effect": float, "unit": int, "layer": int})
    prompts = rows.filter(["item", "input"]).astype(str).sum(axis=1)
    keys = [name for name in ("stack", "layer", "expert", "unit") if name in rows]
    by_unit = rows.assign(prompt=prompts.to_numpy()).groupby(keys, as_index=False, dropna=False)
    ranked = by_unit.agg(count=("prompt", "nunique"), effect=("effect", "sum")).infer_objects()
    ranked = ranked.assign(effect=ranked["effect"] / prompts.nunique())
    ranked = ranked.assign(share=ranked["count"] / prompts.nunique(), made_by="rank_units")
    ranked = ranked.assign(**rows.filter(["model", "weights"]).iloc[0])
    ranked.attrs = {}
    return ranked.sort_values("effect", ascending=False, kind="stable", ignore_index=True)
