"""Attention to the encoder's states, for all of a decoder's blocks, in the way that suits them.

Either way it is bound by memory: every step reads all that a row attends to.
"""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from twinlens.decoder.attention import Compaction, attend
from twinlens.decoder.parts import Attention
from twinlens.models.weights import bias_of, weight_of

SPAN_STEP = 16  # on a CPU, rows whose lengths round up to the same multiple of this go together


class CachedCrossAttention:
    """Projects the states once, into (rows, heads, positions, head width). Best for text."""

    def __init__(self, blocks: list[Attention], states: Tensor, attention_mask: Tensor) -> None:
        self.blocks = blocks
        real = states[attention_mask]
        self.keys = [_by_head(parts.key(real), attention_mask, parts.heads) for parts in blocks]
        self.values = [_by_head(parts.value(real), attention_mask, parts.heads) for parts in blocks]
        self.padding_bias = attention_mask.to(states.dtype).log()[:, None, None]  # 0 or -inf
        self.spans = self._spans()

    def __call__(self, block: int, hidden: Tensor) -> Tensor:
        parts = self.blocks[block]
        # A row's beams are queries over one cache: (rows, heads, beams, head width).
        query = parts.query(hidden).unflatten(-1, (parts.heads, -1)).transpose(1, 2)
        mixed = []
        for rows, positions in self.spans:
            keys = self.keys[block][rows, :, positions]
            values = self.values[block][rows, :, positions]
            bias = self.padding_bias[rows, ..., positions]
            mixed.append(attend(query[rows], keys, values, parts.scale, bias))
        return parts.out(torch.cat(mixed).transpose(1, 2).flatten(2))

    def compact(self, compaction: Compaction) -> None:
        self.keys = [compaction.apply(keys) for keys in self.keys]
        self.values = [compaction.apply(values) for values in self.values]
        self.padding_bias = compaction.apply(self.padding_bias)
        self.spans = self._spans()

    def _spans(self) -> list[tuple[slice, slice]]:
        """Runs of rows, each with the positions that it needs, so that little padding is read."""
        if not self.padding_bias.is_cpu:
            return [(slice(None), slice(None))]
        lengths = self.padding_bias.isfinite().sum((1, 2, 3))
        longest_from_here = lengths.flip(0).cummax(0).values.flip(0).tolist()
        spans, start = [], 0
        for _, run in groupby(longest_from_here, key=lambda length: (length - 1) // SPAN_STEP):
            longest, *others = run
            spans.append((slice(start, start + 1 + len(others)), slice(longest)))
            start += 1 + len(others)
        return spans


class FoldedCrossAttention:
    """Attends to the states themselves, with no cache. Best for Whisper's 1,500 frames.

    q·(Ks) is (Kᵀq)·s, and a weighted mean of Vs is V times the weighted mean of s. The key's bias
    adds the same to every score, so it drops out. All heads and beams share one pass over s.
    """

    def __init__(self, blocks: list[Attention], states: Tensor) -> None:
        def by_head(layer: torch.nn.Module, heads: int) -> Tensor:
            return weight_of(layer).to(states.dtype).unflatten(0, (heads, -1))

        self.blocks = blocks
        self.key_weights = [by_head(parts.key, parts.heads) for parts in blocks]
        self.value_weights = [by_head(parts.value, parts.heads) for parts in blocks]
        self.value_biases = [bias_of(parts.value) for parts in blocks]
        self.frames = states[:, None].clone()  # dropping rows overwrites them

    def __call__(self, block: int, hidden: Tensor) -> Tensor:
        parts = self.blocks[block]
        rows, beams, _ = hidden.shape
        query = parts.query(hidden).view(rows * beams, parts.heads, -1).transpose(0, 1)
        probes = (query @ self.key_weights[block]).transpose(0, 1)  # Kᵀq
        probes = probes.contiguous().view(rows, 1, beams * parts.heads, -1)
        means = scaled_dot_product_attention(probes, self.frames, self.frames, scale=parts.scale)
        means = means.reshape(rows * beams, parts.heads, -1).transpose(0, 1)
        mixed = (means @ self.value_weights[block].mT).transpose(0, 1).reshape(rows, beams, -1)
        return parts.out(mixed + self.value_biases[block])

    def compact(self, compaction: Compaction) -> None:
        self.frames = compaction.apply(self.frames)


def _by_head(projected: Tensor, attention_mask: Tensor, heads: int) -> Tensor:
    """(real positions, width) -> (rows, heads, positions, head width), with zeros for padding."""
    rows, positions = attention_mask.shape
    cache = projected.new_zeros(rows, heads, positions, projected.shape[1] // heads)
    cache.transpose(1, 2)[attention_mask] = projected.unflatten(1, (heads, -1))
    return cache
