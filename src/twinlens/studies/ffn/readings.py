"""The lens, its baselines and its variants, from stored residuals and the weights alone."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.lenses.ffn.anatomy import Anatomy
from twinlens.lenses.ffn.reading import (
    KEYS,
    critical_count,
    key_vectors,
    orthonormal_basis,
    read_out,
    speller,
    subspace_similarity,
    through_keys,
)
from twinlens.studies.ffn.variants import DOUBLE_K, HALF_K, LENS, LOGIT_LENS, RANDOM_KEYS

ITEMS_AT_ONCE = 16


def read_layers(
    model: Any,
    tokenizer: Any,
    batches: Iterable[pd.DataFrame],
    correct: set[int],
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

    def read(name: str, rows: pd.DataFrame, vectors: Tensor) -> pd.DataFrame:
        wanted = (rows["contribution"] > 0).to_numpy() | (name == LENS)
        token_ids = read_out(anatomy, vectors.flatten(0, 1)[torch.tensor(wanted)], top).tolist()
        return rows.loc[wanted, ["item", "layer"]].assign(reading=name, tokens=spell(token_ids))

    for rows in batches:
        residual, units = (_stacked(rows, column) for column in ("residual", "units"))
        readings = [read(LENS, rows, through_keys(anatomy, residual, units[..., :count], keys))]
        similarities = pd.DataFrame()
        if len(rows := rows[rows["item"].isin(correct)]):
            residual, units = (_stacked(rows, column) for column in ("residual", "units"))
            critical = units[..., :count]
            random = random_units(rows["item"].unique(), anatomy, count, seed)
            variants = {
                RANDOM_KEYS: (random, keys),
                HALF_K: (units[..., : max(1, count // 2)], keys),
                DOUBLE_K: (units[..., : 2 * count], keys),
                **{f"keys={other}": (critical, other) for other in KEYS if other != keys},
            }
            readings.append(read(LOGIT_LENS, rows, residual))
            readings += [
                read(name, rows, through_keys(anatomy, residual, *variant))
                for name, variant in variants.items()
            ]
            similarities = _similarities(anatomy, rows, critical, random, keys)
        yield pd.concat(frame for frame in readings if len(frame)), similarities


def random_units(items: Iterable[int], anatomy: Anatomy, count: int, seed: int) -> Tensor:
    """(items, layers, count), drawn for each item by itself so that batches do not matter."""
    rngs = [np.random.default_rng([seed, item]) for item in items]
    drawn = [
        [rng.choice(anatomy.units, count, replace=False) for _ in anatomy.layers] for rng in rngs
    ]
    return torch.tensor(np.array(drawn))


def _similarities(
    anatomy: Anatomy, rows: pd.DataFrame, critical: Tensor, random: Tensor, keys: str
) -> pd.DataFrame:
    """Each layer's similarity to every layer, and to the next when both have random units."""
    bases, floors = (
        [
            orthonormal_basis(key_vectors(layer, units[:, index], keys)).to(anatomy.model.device)
            for index, layer in enumerate(anatomy.layers)
        ]
        for units in (critical, random)
    )
    depth = len(bases)
    matrix = torch.ones(len(critical), depth, depth)
    floor = torch.full((len(critical), depth), torch.nan)
    for first in range(depth - 1):
        floor[:, first] = subspace_similarity(floors[first], floors[first + 1])
        for second in range(first + 1, depth):
            similarity = subspace_similarity(bases[first], bases[second])
            matrix[:, first, second] = matrix[:, second, first] = similarity
    return rows[["item", "layer"]].assign(
        similarities=list(matrix.flatten(0, 1).numpy()), random_next=floor.flatten().numpy()
    )


def _stacked(rows: pd.DataFrame, column: str) -> Tensor:
    return torch.tensor(np.stack(rows[column].tolist())).unflatten(0, (rows["item"].nunique(), -1))
