"""Curves by layer: a table of scores, or a lens's means over many items."""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from twinlens.tables.kinds import at_depth, has, top_outputs
from twinlens.views.panels import facets, lines

MEASURES = {
    "contribution": "logits that the FFN adds",
    "centred_contribution": "logits that the FFN adds, centred",
    "attention_contribution": "logits that attention adds",
    "cross_attention_contribution": "logits that cross-attention adds",
    "probability": "target's probability",
    "on_top": "share with the target on top",
    "settled": "share with the highest layer's output",
    "reference_logprob": "log-probability of the reference",
}
SHARES = "probability", "on_top", "settled"
STANDARD_ERRORS = 1.96


def draw_scores(rows: pd.DataFrame, title: str) -> Figure:
    """A line for each model, lens or group, with its interval."""
    rows = at_depth(rows).assign(value=rows["score"], panel="bands are 95% intervals")
    return facets(
        rows, partial(lines, hue="variant", label="score"), "panel", title=title, size=(6.4, 3.2)
    )


def draw_means(rows: pd.DataFrame, title: str) -> Figure:
    """A panel for each of the table's measures. Several positions of an item count as one."""
    rows = at_depth(rows)
    if "output" in rows and "tokens" not in rows:
        rows["settled"] = rows["output"] == top_outputs(rows, ["item", "variant"])
    if has(rows, "rank"):
        rows["on_top"] = (rows["rank"] == 1).astype(float).where(rows["rank"].notna())
    measures = [column for column in MEASURES if has(rows, column)]
    values = rows.melt(["variant", "layer", "item"], measures, "measure", "observed")
    values = values.astype({"observed": float}).dropna()
    by = ["measure", "variant", "layer"]
    items = values.groupby([*by, "item"], sort=False)["observed"].mean()
    means = items.groupby(by, sort=False).agg(value="mean", error="sem").reset_index()
    means["low"] = means["value"] - STANDARD_ERRORS * means["error"]
    means["high"] = means["value"] + STANDARD_ERRORS * means["error"]
    is_share = means["measure"].isin(SHARES)
    means.loc[is_share, ["low", "high"]] = means.loc[is_share, ["low", "high"]].clip(0, 1)
    means["measure"] = means["measure"].map(MEASURES)
    paint = partial(lines, hue="variant", label="mean ± 1.96 SE", order=rows["variant"].unique())
    return facets(means, paint, "measure", title=f"{title}, {rows['item'].nunique():,} items")
