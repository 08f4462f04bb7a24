"""Any lens's table as columns of plain words, for the terminal and for pages."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from twinlens.tables.kinds import has, kind_of
from twinlens.views import wording

SIGNED, PRECISE, WHOLE = "{:+.2f}".format, "{:.3g}".format, "{:,.0f}".format
# Column: its head, and how a cell is written. Those that a table has are shown, in this order.
LAYER_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "position": ("position", WHOLE),
    "token": ("token", wording.token),
    "layer": ("layer", WHOLE),
    "site": ("site", str),
    "variant": ("table", str),
    "contribution": ("FFN logits", SIGNED),
    "centred_contribution": ("centred", SIGNED),
    "attention_contribution": ("attention", SIGNED),
    "cross_attention_contribution": ("cross-attention", SIGNED),
    "rank": ("rank", WHOLE),
    "probability": ("probability", PRECISE),
    "reference_logprob": ("reference log p", "{:.1f}".format),
    "tokens": ("top tokens", str),
    "experts": ("experts", str),
    "stage": ("stage", str),
    "output": ("output", str),
}
NUMBERS = {head for head, write in LAYER_COLUMNS.values() if write not in (str, wording.token)}
NUMBERS |= {"logit", "step", "share", "score", "items", "95% interval"}


def worded(rows: pd.DataFrame) -> pd.DataFrame:
    """For a `prepared` table with a `variant` column: one item's rows, or a table of scores."""
    layouts = {"ablate": _ablation, "ffn_chain": _chain, "score": _scores}
    table = layouts.get(kind_of(rows).name, _layers)(rows)
    return table.loc[:, (table != "").any()]


def _layers(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values([key for key in ("position", "layer") if key in rows], kind="stable")
    if "tokens" in rows:
        scores = rows["scores"] if "scores" in rows else [None] * len(rows)
        rows["tokens"] = list(map(_scored_tokens, rows["tokens"], scores))
    if "output" in rows:
        rows["output"] = wording.outputs(rows)
    centred = rows.get("centred_contribution")
    if has(rows, "centred_contribution") and centred.equals(rows["contribution"]):
        rows = rows.drop(columns="centred_contribution")
    table = {
        head: _written(rows[column], write)
        for column, (head, write) in LAYER_COLUMNS.items()
        if column in rows
    }
    targets = rows.apply(wording.explained, axis=1)
    return pd.DataFrame(table | ({"target": targets} if targets.nunique() > 1 else {}))


def _scored_tokens(tokens: Any, scores: Any) -> str:
    if not wording.as_list(scores):
        return wording.tokens(wording.as_list(tokens))
    pairs = zip(tokens, scores, strict=False)
    return "  ".join(f"{wording.token(token)} ({wording.number(score)})" for token, score in pairs)


def _ablation(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for row in rows.to_dict("records"):
        count = f"{row['units_ablated']:,} " if "units_ablated" in row else ""
        conditions = (
            ("none", "{}_before", ""),
            (f"{count}chosen", "{}_after", "prediction_token"),
            (f"{count}random", "random_{}_after", "random_prediction_token"),
        )
        for units, column, prediction in conditions:
            line = {name: row.get(column.format(name)) for name in ("logit", "probability", "rank")}
            line |= {"table": row["variant"], "units zeroed": units}
            lines.append(line | {"prediction": row.get(prediction)})
    table = pd.DataFrame(lines).dropna(subset="logit")
    return table[["table", "units zeroed"]].assign(
        logit=_written(table["logit"], "{:.2f}".format),
        probability=_written(table["probability"], PRECISE),
        rank=_written(table["rank"], WHOLE),
        prediction=_written(table["prediction"], wording.token),
    )


def _chain(rows: pd.DataFrame) -> pd.DataFrame:
    attended = rows["source_position"] if "source_position" in rows else pd.Series(index=rows.index)
    return pd.DataFrame(
        {
            "table": rows["variant"],
            "step": rows["step"].map(WHOLE),
            "into layer": rows["layer"].map(WHOLE),
            "from": [wording.chain_source(row) for row in rows.itertuples()],
            "position": _written(attended, WHOLE),
            "share": rows["share"].map("{:+.1%}".format),
            "tokens": [wording.tokens(wording.as_list(cell)) for cell in rows["tokens"]],
        }
    )


def _scores(rows: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"table": rows["variant"], "layer": rows["layer"].map(WHOLE)})
    table["site"] = rows.get("site", "")
    table["score"] = rows["score"].map(wording.number)
    table["95% interval"] = list(map(wording.interval, rows["low"], rows["high"]))
    table["items"] = rows["count"].map(WHOLE) if "count" in rows else ""
    return table


def _written(column: pd.Series, write: Callable[[Any], str]) -> pd.Series:
    return pd.Series([write(cell) if pd.notna(cell) else "" for cell in column], column.index)
