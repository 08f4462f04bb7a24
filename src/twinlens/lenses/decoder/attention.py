"""Attention for one new token a row, over a cache whose finished rows can be dropped."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from twinlens.lenses.decoder.parts import Attention


@dataclass(frozen=True)
class Compaction:
    """Drops rows by moving the last live ones into the gaps, so most of a cache stays put."""

    gaps: Tensor
    movers: Tensor
    rows: int

    @classmethod
    def dropping(cls, finished: Tensor) -> "Compaction":
        rows = int((~finished).sum())
        return cls(finished[:rows].nonzero()[:, 0], (~finished[rows:]).nonzero()[:, 0] + rows, rows)

    def apply(self, tensor: Tensor) -> Tensor:
        tensor[self.gaps] = tensor[self.movers]
        return tensor[: self.rows]


class SelfAttention:
    def __init__(self, parts: Attention, rows: int, length: int) -> None:
        self.parts = parts
        shape = rows, parts.heads, length, parts.key.out_features // parts.heads
        self.keys, self.values = (parts.key.weight.new_empty(shape) for _ in range(2))
        self.filled = 0

    def __call__(self, hidden: Tensor, bias: Tensor | None) -> Tensor:
        rows, heads = len(hidden), self.parts.heads
        self.keys[:rows, :, self.filled] = self.parts.key(hidden).view(rows, heads, -1)
        self.values[:rows, :, self.filled] = self.parts.value(hidden).view(rows, heads, -1)
        self.filled += 1
        keys, values = (cache[:rows, :, : self.filled] for cache in (self.keys, self.values))
        return _attend(self.parts, hidden, keys, values, bias)

    def compact(self, compaction: Compaction) -> None:
        for cache in (self.keys, self.values):
            compaction.apply(cache[:, :, : self.filled])


class CachedCrossAttention:
    """Projects the encoder's states once. Best when they are few, as in text."""

    def __init__(self, parts: Attention, states: Tensor, visible: Tensor) -> None:
        self.parts = parts
        real = states[visible]
        self.keys, self.values = (
            _scatter_heads(projection(real), visible, parts.heads)
            for projection in (parts.key, parts.value)
        )

    def __call__(self, hidden: Tensor, padding: Tensor | None) -> Tensor:
        return _attend(self.parts, hidden, self.keys, self.values, padding)

    def compact(self, compaction: Compaction) -> None:
        self.keys, self.values = compaction.apply(self.keys), compaction.apply(self.values)


def folded_cross_attention(parts: Attention, states: Tensor, hidden: Tensor) -> Tensor:
    """Attend to the states themselves, with no cache. Best for Whisper's 1,500 frames.

    q·(Ks) is (Kᵀq)·s, and a weighted mean of Vs is V times the weighted mean of s. The key's bias
    adds the same to every score, so it drops out.
    """
    key, value = (part.weight.unflatten(0, (parts.heads, -1)) for part in (parts.key, parts.value))
    query = parts.query(hidden).unflatten(1, (parts.heads, -1)).transpose(0, 1)
    probes = (query @ key).transpose(0, 1).contiguous()[:, None]
    frames = states[:, None]
    means = scaled_dot_product_attention(probes, frames, frames, scale=parts.scale)[:, 0]
    mixed = (means.transpose(0, 1) @ value.mT).transpose(0, 1).flatten(1)
    return parts.out(mixed + parts.value.bias)


def _attend(
    parts: Attention, hidden: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
) -> Tensor:
    # For a single query, two plain products beat the fused kernel.
    query = parts.query(hidden).view(len(hidden), parts.heads, 1, -1) * parts.scale
    scores = query @ keys.mT
    weights = (scores if bias is None else scores + bias).softmax(-1, dtype=torch.float32)
    return parts.out((weights.to(values.dtype) @ values).flatten(1))


def _scatter_heads(projected: Tensor, visible: Tensor, heads: int) -> Tensor:
    """(real positions, width) -> (rows, heads, positions, head width), with zeros for padding."""
    rows, positions = visible.shape
    cache = projected.new_zeros(rows, heads, positions, projected.shape[1] // heads)
    cache.transpose(1, 2)[visible] = projected.unflatten(1, (heads, -1))
    return cache
