"""The lens, its baselines and its variants, from stored residuals and the weights alone."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import torch

from twinlens.errors import warn
from twinlens.ffn.names import KEYS
from twinlens.ffn.readings import (
    Erasure,
    LogitLens,
    Reading,
    Span,
    best_tokens,
    key_basis,
    subspace_similarity,
    vectors_of,
)
from twinlens.ffn.units import Units, critical_count
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.tokens import speller
from twinlens.studies.ffn.stored import StoredItems
from twinlens.studies.ffn.variants import (
    DOUBLE_K,
    ERASURE,
    HALF_K,
    LENS,
    LOGIT_LENS,
    RANDOM_KEYS,
)

ITEMS_AT_ONCE = 16


def read_layers(
    model: Any,
    tokenizer: Any,
    batches: Iterable[pd.DataFrame],
    judged: pd.DataFrame,
    *,
    k: int | None,
    keys: str,
    top: int,
    seed: int,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Readings and subspace similarities, for batches of whole items.

    Only correct items enter the statistics that need baselines, so only they get them.
    """
    anatomy, spell = Anatomy(model), speller(tokenizer)
    count = critical_count(anatomy, k)
    correct = judged.loc[judged["correct"], "item"]

    def read(name: str, rows: pd.DataFrame, reading: Reading, units: list[Units]) -> pd.DataFrame:
        wanted = (rows["contribution"] > 0).to_numpy() | (name in (LENS, ERASURE))
        vectors = vectors_of(reading, units).flatten(0, 1)[torch.tensor(wanted)]
        token_ids, scores = best_tokens(reading, anatomy.unembedding, vectors, top)
        table = rows.assign(**_unit_columns(units)).loc[wanted]
        return table[["item", "layer", "units", *["experts"] * anatomy.has_experts]].assign(
            reading=name,
            tokens=[list(map(spell, ids)) for ids in token_ids.tolist()],
            token_ids=token_ids.tolist(),
            scores=scores.tolist(),
        )

    for rows in batches:
        stored = StoredItems(anatomy, rows, judged)
        readings = [
            read(LENS, rows, Span(keys), stored.critical(count)),
            read(ERASURE, rows, Erasure(), stored.centred(count)),
        ]
        similarities = pd.DataFrame()
        if len(rows := rows[rows["item"].isin(correct)]):
            stored = StoredItems(anatomy, rows, judged)
            readings += [
                read(name, rows, *variant)
                for name, variant in _variants(anatomy, stored, count, keys, seed).items()
            ]
            critical, random = stored.critical(count), stored.random(count, seed)
            similarities = _similarities(rows, critical, random, keys)
        yield pd.concat(frame for frame in readings if len(frame)), similarities


def _variants(
    anatomy: Anatomy, stored: StoredItems, count: int, keys: str, seed: int
) -> dict[str, tuple[Reading, list[Units]]]:
    critical = stored.critical(count)
    variants: dict[str, tuple[Reading, list[Units]]] = {
        LOGIT_LENS: (LogitLens(), critical),
        RANDOM_KEYS: (Span(keys), stored.random(count, seed)),
        HALF_K: (Span(keys), stored.critical(max(1, count // 2))),
        DOUBLE_K: (Span(keys), stored.critical(min(2 * count, anatomy.active_units))),
        **{f"keys={other}": (Span(other), critical) for other in KEYS if other != keys},
    }
    if 2 * count > anatomy.active_units:
        warn(f"Twice k is {2 * count}, and a layer has only {anatomy.active_units} units.")
        del variants[DOUBLE_K]
    return variants


def _unit_columns(layers: list[Units]) -> dict[str, list[list[int]]]:
    pairs = [units.layer.ffn.expert_and_index(units.numbers.cpu()) for units in layers]
    experts, indices = (torch.stack(own, 1).flatten(0, 1) for own in zip(*pairs, strict=True))
    return {"units": indices.tolist(), "experts": experts.tolist()}


def _similarities(
    rows: pd.DataFrame, critical: list[Units], random: list[Units], keys: str
) -> pd.DataFrame:
    """Each layer's similarity to every layer, and to the next when both have random units."""
    device = critical[0].residual.device
    bases, floors = (
        [key_basis(units.layer, units.numbers, keys).to(device) for units in layers]
        for layers in (critical, random)
    )
    depth, items = len(bases), len(bases[0])
    matrix = torch.ones(items, depth, depth)
    floor = torch.full((items, depth), torch.nan)
    for first in range(depth - 1):
        floor[:, first] = subspace_similarity(floors[first], floors[first + 1])
        for second in range(first + 1, depth):
            similarity = subspace_similarity(bases[first], bases[second])
            matrix[:, first, second] = matrix[:, second, first] = similarity
    return rows[["item", "layer"]].assign(
        similarities=list(matrix.flatten(0, 1).numpy()), random_next=floor.flatten().numpy()
    )
