"""The units and heads that rows of a table name, and where they lie in a prompt."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any

import pandas as pd
from transformers import PreTrainedModel

from twinlens.arguments import choice, is_many, is_whole, plain
from twinlens.errors import TwinlensError
from twinlens.lm.ffns import NO_EXPERT
from twinlens.lm.rows import weights_digest
from twinlens.tables.cells import as_list

KINDS = ("unit", "head", "cross_head")
OTHER_KINDS = ("word", "embedding", "bias")  # of rows that name nothing to change
Row = dict[str, Any]  # of a table, with None for what is missing


@dataclass(frozen=True)
class Component:
    """A unit or a head. With neither `position` nor `answer_token`, it is at every token."""

    kind: str
    layer: int
    index: int
    expert: int = NO_EXPERT
    stack: str = "decoder"
    position: int | None = None
    token: str | None = None  # the one that was at that position
    answer_token: int | None = None  # which token of the answer was being predicted there


def rows_of(units: Any) -> list[Row]:
    """A table's rows, one of them, or (layer, unit) pairs, as plain values."""
    if isinstance(units, pd.Series | Mapping):
        units = pd.DataFrame([dict(units)])
    if not isinstance(units, pd.DataFrame):
        return [_pair_row(pair) for pair in _pairs(units)]
    if units.empty:
        raise TwinlensError("units has no rows, so there is nothing to change.")
    if "layer" not in units or not {"units", "unit", "heads", "index", "source"} & set(units):
        found = ", ".join(map(str, units.columns))
        raise TwinlensError(
            f"units needs the column 'layer', and 'units' or 'heads'. It has {found}."
        )
    for name in ("model", "weights"):
        if name in units and units[name].nunique() > 1:
            raise TwinlensError("units holds several models' rows. Keep those of one.")
    cells = units.to_numpy(dtype=object)
    return [dict(zip(units.columns, map(plain, row), strict=True)) for row in cells]


def refuse_other_weights(row: Row, network: PreTrainedModel, on_purpose: str) -> None:
    name = network.name_or_path or network.config.model_type
    is_same = row.get("model") in (None, name)
    if row.get("weights"):
        is_same = row["weights"] == weights_digest(network)
    if not is_same:
        raise TwinlensError(
            f"units were found in other weights ({row.get('model')}) than this model's ({name}). "
            f"To carry them over on purpose, {on_purpose}."
        )


def components_in(row: Row) -> Iterator[Component]:
    """Those that one row names. A row of a word, or of a remainder, names none."""
    if "source_layer" in row:  # an edge of the chain names its source
        row = row | {"layer": row["source_layer"], "index": row["source"], "answer_token": None}
    place = {name: number_in(row, name) for name in ("position", "answer_token")}
    if "index" in row:
        is_remainder = "source_layer" in row and row["index"] is None
        named = [] if is_remainder else [(row.get("kind"), row["index"], row.get("expert"))]
    elif "unit" in row:
        named = [(row.get("kind") or "unit", row["unit"], row.get("expert"))]
    else:
        indices = _listed(row.get("units"))
        experts = _listed(row.get("experts")) or [None] * len(indices)
        if len(experts) != len(indices):
            raise TwinlensError(f"A row has {len(indices)} units and {len(experts)} experts.")
        named = [("unit", *pair) for pair in zip(indices, experts, strict=True)]
        named += [("head", head, None) for head in _listed(row.get("heads"))]
        if place["position"] is None:
            place["answer_token"] = 0
    for given, index, expert in named:
        if (kind := choice("kind", given, KINDS + OTHER_KINDS)) in KINDS:
            own = {"index": index, "expert": NO_EXPERT if expert is None else expert}
            if not all(map(is_whole, own.values())):
                raise TwinlensError(f"No {kind} is numbered {brief(index)}.")
            yield Component(
                kind,
                number_in(row, "layer", is_needed=True) or 0,
                int(own["index"]),
                int(own["expert"]),
                row.get("stack") or "decoder",
                token=row.get("token"),
                **place,
            )


def number_in(row: Mapping[str, Any], name: str, *, is_needed: bool = False) -> int | None:
    value: Any = row.get(name)
    if value is None and not is_needed:
        return None
    if not is_whole(value) or value < 0:
        raise TwinlensError(f"The column {name!r} of units must hold whole numbers from 0.")
    return int(value)


def rows_by_item(rows: list[Row], prompts: list[str]) -> dict[int, list[Row]]:
    """Each prompt's rows. Those that have no item belong to every prompt.

    `prompts` are as the column `input` spells them. Where items alone cannot say which prompt is
    meant, as in joined or sliced tables, that column does.
    """
    by_item: dict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        by_item[number_in(row, "item")].append(row)
    if everywhere := by_item.pop(None, None):
        return {item: everywhere + by_item[item] for item in range(len(prompts))}

    numbered = {int(item or 0): own for item, own in by_item.items()}
    item_of = {prompt: item for item, prompt in reversed(list(enumerate(prompts)))}
    is_mixed = any(len({row.get("input") for row in own}) > 1 for own in numbered.values())
    if not is_mixed and max(numbered) < len(prompts):
        return dict(sorted(numbered.items()))
    if all(input_of(row) in item_of for row in rows):
        return rows_by_item([row | {"item": item_of[str(input_of(row))]} for row in rows], prompts)
    fault = f"has item {max(numbered)}, and there are {len(prompts)} prompts"
    raise TwinlensError(
        f"units {'has one item for several prompts' if is_mixed else fault}. "
        "Give the prompts that the table was made from."
    )


def input_of(row: Row) -> str | None:
    """pandas reads a prompt such as 1889 back from a CSV as a number."""
    return None if row.get("input") is None else str(row["input"])


def position_in(component: Component, tokens: list[str], start: int, is_same: bool) -> int | None:
    """Where it lies in a prompt whose answer is predicted from `start` on. None is everywhere.

    In another prompt than its table's, it follows its token.
    """
    position, token = component.position, component.token
    if component.answer_token is not None and (position is None or not is_same):
        position = start + component.answer_token
    elif position is not None and not is_same and tokens[position : position + 1] != [token]:
        if tokens.count(str(token)) != 1:
            raise TwinlensError(
                f"units were read at the token {token!r}, which {brief(''.join(tokens))} does not "
                "hold exactly once. Run the lens on this prompt, or edit the column 'position'."
            )
        position = tokens.index(str(token))
    if position is not None and position >= len(tokens):
        raise TwinlensError(
            f"units has position {position}, and its prompt has {len(tokens)} tokens."
        )
    return position


def _listed(cell: Any) -> list[Any]:
    cell = as_list(cell)
    return [] if cell is None else cell if isinstance(cell, list) else [cell]


def _pairs(units: Any) -> list[Any]:
    pairs = [plain(pair) for pair in units] if is_many(units) else []
    if len(pairs) == 2 and all(map(is_whole, pairs)) and isinstance(units, tuple):
        return [pairs]
    if not pairs or not all(is_many(pair) and len(pair) == 2 for pair in pairs):
        raise TwinlensError(
            f"units must be rows of a lens table, or (layer, unit) pairs, not {brief(units)}."
        )
    return pairs


def _pair_row(pair: Any) -> Row:
    layer, unit = map(plain, pair)
    return {"layer": layer, "unit": unit}
