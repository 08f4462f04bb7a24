"""One prompt as the model is run on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens.models.sites import Positions

OWN_CHOICE = NO_CONTRAST = -1


@dataclass(frozen=True)
class Query:
    item: int
    ids: list[int]  # in an encoder-decoder, the decoder's
    positions: list[int]  # indices into `ids`, in order
    targets: list[int]  # a token for each position, or OWN_CHOICE
    contrast: int = NO_CONTRAST
    encoder_states: Tensor | None = None  # (encoder positions, width)
    ids_differ: bool = False  # from those of the prompt alone, as where two answers begin alike
    output: str | None = None  # what an encoder-decoder writes from these states

    @classmethod
    def at_last_token(cls, item: int, ids: list[int], target: int = OWN_CHOICE) -> "Query":
        return cls(item, ids, [len(ids) - 1], [target])


def positions_in(queries: Sequence[Query]) -> Positions:
    """Every position of every query, in order, as places in their batch."""
    items = [row for row, query in enumerate(queries) for _ in query.positions]
    offsets = [position - len(query.ids) for query in queries for position in query.positions]
    return Positions(len(queries), torch.tensor(items), torch.tensor(offsets))
