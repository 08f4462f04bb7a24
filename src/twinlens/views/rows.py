"""From the table that a user brings to rows that say all that a view needs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.tables.columns import as_list
from twinlens.tables.description import INPUT_COLUMNS, by_model, description_of
from twinlens.tables.forms import is_chat
from twinlens.tables.kinds import KINDS, has, kind_of
from twinlens.views import wording

Tables: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | Mapping[str, pd.DataFrame]

OUTPUT_COLUMNS = ["output", "truncated", "site", "reference_logprob"]
TOKEN_COLUMNS = ["tokens", "scores", "target", "contrast", "position", "token", "stage", "rank"]
TOKEN_COLUMNS += ["probability", "contribution", "experts"]


def prepared(tables: Tables, inputs: Sequence[Any] | None = None) -> pd.DataFrame:
    """A copy in which each row has its `input` and `target_text`, and lists are lists.

    Several tables become one, with their names in the column `table`.
    """
    parts = []
    for name, table in _named(tables).items():
        if table.empty:
            raise TwinlensError("The table has no rows to draw.")
        own = [_described_rows(rows, inputs) for rows in by_model(table).values()]
        parts += [rows.assign(table=name) if name else rows for rows in own]
    rows = pd.concat(parts, ignore_index=True)
    if "item" in rows and rows.groupby("item")["input"].nunique().max() > 1:
        # Tables of different inputs each count their items from 0.
        rows["item"] = rows.groupby(["item", "input"], sort=False).ngroup()
    return rows


def title_of(tables: Tables, model: str | None = None) -> str:
    """The lens and the model, as far as all rows share them."""
    parts = list(_named(tables).values())
    lenses = {_lens_name(table) for table in parts}
    kinds = dict.fromkeys(kind_of(table).title for table in parts)
    title = lenses.pop() if len(lenses) == 1 else " and ".join(kinds)
    models = {name for table in parts for name in by_model(table)}
    model = model or (models.pop() if len(models) == 1 else None)
    return f"{title}: {model}" if model else title


def _named(tables: Tables) -> dict[str, pd.DataFrame]:
    """A list's tables are named by what differs between them: the model, the lens, or both."""
    if not isinstance(tables, Mapping | list | tuple):
        kind_of(tables)
        return {"": tables}
    parts = list(tables.values() if isinstance(tables, Mapping) else tables)
    kinds = {kind_of(table).name.replace("logit_lens", "ffn_lens") for table in parts}
    if len(kinds) != 1:
        raise TwinlensError("Give one table, or several of one kind to draw side by side.")
    if isinstance(tables, Mapping):
        return {str(name): table for name, table in tables.items()}
    traits = [[table.attrs.get("model") or "" for table in parts], list(map(_lens_name, parts))]
    differing = [own for own in traits if len(set(own)) > 1]
    names = [", ".join(own[place] for own in differing) for place in range(len(parts))]
    if len(set(names)) < len(parts):
        names = [f"table {place + 1}" for place in range(len(parts))]
    return dict(zip(names, parts, strict=True))


def _lens_name(table: pd.DataFrame) -> str:
    kind, settings = kind_of(table).name, table.attrs.get("settings") or {}
    if kind == "ffn_lens" and settings.get("reading") and "reading" not in table:
        return f"{KINDS[kind].title}, {settings['reading']} reading"
    if kind == "decoder_lens" and settings.get("tuned") and "lens" not in table:
        return f"Tuned {KINDS[kind].title}"
    if kind == "score" and isinstance(settings.get("metric"), str):
        return f"Score ({settings['metric']}) by layer"
    return KINDS[kind].title


def _described_rows(table: pd.DataFrame, inputs: Sequence[Any] | None) -> pd.DataFrame:
    """One model's rows, with its description written into columns."""
    about = description_of(table)
    # A user's own column may have the name of one that another lens gives.
    foreign = TOKEN_COLUMNS if kind_of(table).name == "decoder_lens" else OUTPUT_COLUMNS
    rows = table.drop(columns=[] if kind_of(table).name == "score" else foreign, errors="ignore")
    rows["made_by"] = kind_of(table).name
    rows.attrs = {}  # pandas would copy them at every step
    for column in rows.columns[[isinstance(kind, pd.ArrowDtype) for kind in rows.dtypes]]:
        rows[column] = rows[column].to_numpy(object, na_value=None)
    rows = rows.infer_objects()
    if "attention" in rows and "attention_contribution" not in rows:  # the workflow's name
        rows = rows.rename(columns={"attention": "attention_contribution"})
    for column in {"tokens", "scores", "experts"} & set(rows.columns):
        rows[column] = rows[column].map(as_list, na_action="ignore")
    if "experts" in rows:
        rows["experts"] = rows["experts"].map(wording.experts, na_action="ignore")
    if "output" in rows:
        rows["output"] = rows["output"].astype(object).fillna("").map(str)
    if "item" in rows:
        rows["input"] = _inputs(rows, about["inputs"], inputs, bool(table.attrs.get("inputs")))
    if isinstance(references := about.get("references"), list) and "reference" not in rows:
        rows["reference"] = rows["item"].map(dict(enumerate(references)))
    for column in {"target", "contrast"} & set(rows.columns):
        spelled = rows[column].map(about["target_text"])
        rows[f"{column}_text"] = spelled.astype(object).fillna(rows.get(f"{column}_text", spelled))
    return rows


def _inputs(
    rows: pd.DataFrame, known: dict[int, Any], given: Sequence[Any] | None, is_described: bool
) -> pd.Series:
    """Each row's input: as given, or as the table describes it, or from a column of its own."""
    if given is not None:
        known = dict(
            enumerate([given] if isinstance(given, str | Path) or is_chat(given) else given)
        )
    texts = {item: _as_text(known.get(item, f"Item {item}")) for item in rows["item"].unique()}
    inputs = rows["item"].map(texts)
    column = next((name for name in INPUT_COLUMNS if has(rows, name)), None)
    if given is not None or is_described or not column:
        return inputs
    # Row by row, since joined tables may each have an item 0.
    return rows[column].map(_as_text, na_action="ignore").fillna(inputs)


def _as_text(given: Any) -> str:
    if is_chat(given):
        return "\n".join(f"{message['role']}: {message['content']}" for message in given)
    return str(given)
