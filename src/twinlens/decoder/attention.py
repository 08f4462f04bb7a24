"""Attention for one new token of each sequence, over KV caches whose finished rows can be dropped.

A row is one input's states at one site. Hidden states are (rows, beams, width), and greedy
decoding has one beam.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens.decoder.parts import Attention

FIRST_CAPACITY = 64  # tokens in a new KV cache, which doubles when it is full


@dataclass(frozen=True)
class Compaction:
    """Drops rows by moving the last live ones into the gaps, so most of a cache stays put."""

    gaps: Tensor
    movers: Tensor
    rows: int

    @classmethod
    def dropping(cls, finished: Tensor) -> "Compaction":
        rows = int((~finished).sum())
        gaps = finished[:rows].nonzero()[:, 0]
        movers = (~finished[rows:]).nonzero()[:, 0] + rows
        return cls(gaps, movers, rows)

    def apply(self, tensor: Tensor) -> Tensor:
        """The live rows. It overwrites `tensor`."""
        tensor[self.gaps] = tensor[self.movers]
        return tensor[: self.rows]


class SelfAttention:
    """Its KV cache is (rows, beams, heads, capacity, head width)."""

    def __init__(self, parts: Attention) -> None:
        self.parts = parts
        self.keys = self.values = torch.empty(0)
        self.length = 0

    def __call__(self, hidden: Tensor, position_bias: Tensor | None) -> Tensor:
        query, key, value = (
            projection(hidden).unflatten(-1, (self.parts.heads, 1, -1))
            for projection in (self.parts.query, self.parts.key, self.parts.value)
        )
        self.keys = self._appended(self.keys, key)
        self.values = self._appended(self.values, value)
        self.length += 1
        keys, values = self._filled(self.keys), self._filled(self.values)
        mixed = attend(query, keys, values, self.parts.scale, position_bias)
        return self.parts.out(mixed.flatten(2))

    def compact(self, compaction: Compaction) -> None:
        compaction.apply(self._filled(self.keys))
        compaction.apply(self._filled(self.values))
        self.keys, self.values = self.keys[: compaction.rows], self.values[: compaction.rows]

    def follow(self, parents: Tensor) -> None:
        """Give each beam the past of its parent, which `parents` (rows, beams) names."""
        in_place = torch.arange(parents.shape[1], device=parents.device)
        rows, beams = (parents != in_place).nonzero(as_tuple=True)
        for cache in (self._filled(self.keys), self._filled(self.values)):
            cache[rows, beams] = cache[rows, parents[rows, beams]]

    def _appended(self, cache: Tensor, new: Tensor) -> Tensor:
        if self.length == 0:
            cache = new.new_empty(*new.shape[:3], FIRST_CAPACITY, new.shape[4])
        elif self.length == cache.shape[3]:
            cache = torch.cat([cache, torch.empty_like(cache)], 3)
        cache[..., self.length : self.length + 1, :] = new
        return cache

    def _filled(self, cache: Tensor) -> Tensor:
        return cache[..., : self.length, :]


def attend(
    query: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None
) -> Tensor:
    """softmax(scale · query keysᵀ + bias) values, over the last two dimensions."""
    if keys.shape[-2] == 1:
        # The one weight is 1. On a GPU, torch would compile this product, which needs a C compiler.
        return values.expand_as(query)
    # For so few queries, two plain products beat the fused kernel.
    scores = (query * scale) @ keys.mT
    if bias is not None:
        scores += bias
    weights = scores.softmax(-1, dtype=torch.float32)
    return weights.to(values.dtype) @ values
