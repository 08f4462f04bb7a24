"""The units that rows of a lens table name, checked against the model."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.io.arguments import is_many, is_whole, plain
from twinlens.lenses.ffn.parts.anatomy import Anatomy
from twinlens.lenses.ffn.parts.ffn import NO_EXPERT


def unit_rows(units: Any, prompt_count: int) -> pd.DataFrame:
    """Rows of `ffn_lens` or `ffn_chain`, or one of them, in the columns of `ffn_lens`."""
    if isinstance(units, pd.Series):
        units = pd.DataFrame([units.to_dict()])
    if not isinstance(units, pd.DataFrame):
        raise TwinlensError(f"units must be rows of a lens table, not a {type(units).__name__}.")
    if {"kind", "source_layer", "source"} <= set(units):
        units = _named_by_chain(units)
    if missing := [name for name in ("item", "layer", "units") if name not in units]:
        found = ", ".join(map(str, units.columns))
        raise TwinlensError(f"units needs the column {missing[0]!r}, and has {found}.")
    if units.empty:
        raise TwinlensError("units has no rows, so there is nothing to ablate.")
    if "model" in units and units["model"].nunique() > 1:
        raise TwinlensError("units holds several models' rows. Keep those of one.")
    for name in {"item", "layer", "position", "target"} & set(units):
        if not all(is_whole(plain(value)) and value >= 0 for value in units[name]):
            raise TwinlensError(f"The column {name!r} of units must hold whole numbers from 0.")
    if units["item"].max() >= prompt_count:
        raise TwinlensError(
            f"units has item {units['item'].max()}, and there are {prompt_count} prompts. "
            "Give the prompts that the table was made from."
        )
    return units


def units_by_place(
    rows: pd.DataFrame, anatomy: Anatomy, length: int
) -> dict[tuple[int, int], list[int]]:
    """One item's unit numbers, by layer and position. Its prompt has `length` tokens."""
    chosen: dict[tuple[int, int], set[int]] = defaultdict(set)
    for row in rows.to_dict("records"):
        layer, position = int(row["layer"]), int(row.get("position", length - 1))
        if layer >= len(anatomy.layers):
            raise TwinlensError(f"units has layer {layer}; this model has {len(anatomy.layers)}.")
        if position >= length:
            raise TwinlensError(
                f"units has position {position}, and prompt {row['item']} has {length} tokens."
            )
        chosen[layer, position].update(_numbers(row, anatomy, layer))
    return {place: sorted(numbers) for place, numbers in sorted(chosen.items())}


def _numbers(row: dict[str, Any], anatomy: Anatomy, layer: int) -> Iterator[int]:
    indices = _listed(row["units"])
    if anatomy.has_experts and "experts" not in row:
        raise TwinlensError("This model has experts, so units needs its column 'experts' too.")
    experts = _listed(row["experts"]) if "experts" in row else [NO_EXPERT] * len(indices)
    if len(experts) != len(indices):
        raise TwinlensError(f"Layer {layer} has {len(indices)} units and {len(experts)} experts.")
    for expert, index in zip(experts, indices, strict=True):
        is_pair = is_whole(expert) and is_whole(index)
        number = anatomy.layers[layer].ffn.unit_number(int(expert), int(index)) if is_pair else None
        if number is None:
            of_expert = "" if expert == NO_EXPERT else f" in expert {expert!r}"
            raise TwinlensError(f"Layer {layer} of this model has no unit {index!r}{of_expert}.")
        yield number


def _listed(cell: Any) -> list[Any]:
    return [plain(value) for value in (cell if is_many(cell) else [cell])]


def _named_by_chain(edges: pd.DataFrame) -> pd.DataFrame:
    named = edges[(edges["kind"] == "unit") & edges["source"].notna()]
    renamed = {"source_layer": "layer", "source": "units", "expert": "experts"}
    return named.drop(columns=["layer", "units", "experts"], errors="ignore").rename(
        columns=renamed
    )
