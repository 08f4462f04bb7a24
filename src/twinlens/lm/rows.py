"""The rows and the description that all tables of the FFN Lens's family share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.prompts import Question
from twinlens.lm.query import NO_CONTRAST, Query
from twinlens.lm.tokens import Speller
from twinlens.models.inspection import model_revision
from twinlens.tables.description import described

TOKEN_COLUMNS = ("target", "contrast", "prediction", "random_prediction")
ORDER = ("item", "position", "step", "layer")


def check_top(anatomy: Anatomy, top: int) -> None:
    if top > (vocabulary := anatomy.unembedding.vocabulary):
        raise TwinlensError(f"top is {top}, but this model has {vocabulary} tokens.")


def layer_rows(
    queries: Sequence[Query], targets: Tensor, columns: Mapping[str, Tensor], spell: Speller
) -> pd.DataFrame:
    """A row for each position and layer, from columns of shape (positions, layers, ...)."""
    depth = columns["token_ids"].shape[1]
    places = [(query, position) for query in queries for position in query.positions]
    places = [place for place in places for _ in range(depth)]
    table = pd.DataFrame({"item": [query.item for query, _ in places]})
    table["layer"] = table.index % depth
    table["target"] = targets.repeat_interleave(depth).numpy()
    for name, values in columns.items():
        flat = values.flatten(0, 1)
        table[name] = flat.numpy() if flat.ndim == 1 else flat.tolist()
        if name == "token_ids":
            table["tokens"] = [list(map(spell, ids)) for ids in table["token_ids"]]
    table["position"] = [position for _, position in places]
    table["token"] = [spell(query.ids[position]) for query, position in places]
    return table.assign(**context_columns([query for query, _ in places]))


def context_columns(queries: Sequence[Query]) -> dict[str, Any]:
    """For each row's query: its contrast, and its ids where the prompt alone does not give them."""
    contrasts = [None if query.contrast == NO_CONTRAST else query.contrast for query in queries]
    return {
        "contrast": pd.array(contrasts, dtype="Int64"),
        "input_ids": [query.ids if query.ids_differ else None for query in queries],
    }


def finished(
    parts: Iterable[pd.DataFrame],
    lens: str,
    question: Question,
    anatomy: Anatomy,
    spell: Speller,
    settings: Mapping[str, Any],
) -> pd.DataFrame:
    """The batches' rows in order, without columns that say nothing, and with their description."""
    table = pd.concat(parts)
    order = [name for name in ORDER if name in table and (name != "layer" or "step" not in table)]
    table = table.sort_values(order, kind="stable", ignore_index=True)
    unused = [name for name in ("contrast", "input_ids") if name in table]
    unused = [name for name in unused if table[name].isna().all()]
    unused += [] if question.positions else ["position", "token"]
    table = table.drop(columns=unused, errors="ignore")

    # In columns, so that they outlive pandas's own `to_csv` and `concat`.
    for name in [name for name in ("target", "contrast") if name in table]:
        table[f"{name}_text"] = table[name].map(lambda token: spell(int(token)), na_action="ignore")

    model = anatomy.model
    asked: dict[str, Any] = {"targets": question.targets, "contrast": question.contrasts}
    asked |= {"positions": question.positions}
    asked |= asdict(question.decoding) if anatomy.has_encoder else {}
    tokens = {int(t) for name in TOKEN_COLUMNS if name in table for t in table[name].dropna()}
    return described(
        table,
        lens=lens,
        model=model.name_or_path or model.config.model_type,
        revision=model_revision(model),
        settings={**asked, **settings, "device": str(model.device), "dtype": model.dtype},
        inputs=question.inputs,
        target_text={token: spell(token) for token in sorted(tokens)},
    )
