"""The decoder's forward pass for one new token of each sequence."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from twinlens.decoder.attention import Compaction, SelfAttention
from twinlens.decoder.cross_attention import CachedCrossAttention, FoldedCrossAttention
from twinlens.decoder.parts import DecoderParts, Function

# Shown the last block's hidden states and the tokens fed so far, after each step. It may raise.
Watcher = Callable[[Tensor, int], None]


class Stepper:
    """A decoder partway through a batch, with its KV caches.

    Args:
        states: (rows, positions, width), from the encoder.
        attention_mask: (rows, positions).
        speech: Whether the states are Whisper's: many, and with no padding to mask.
    """

    def __init__(
        self,
        parts: DecoderParts,
        states: Tensor,
        attention_mask: Tensor,
        watch: Watcher,
        *,
        speech: bool,
    ) -> None:
        self.parts = parts
        self.watch = watch
        self.length = 0
        self.self_attentions = [SelfAttention(block.self_attention) for block in parts.blocks]
        crossing = [block.cross_attention for block in parts.blocks]
        self.cross_attention = (
            FoldedCrossAttention(crossing, states)
            if speech
            else CachedCrossAttention(crossing, states, attention_mask)
        )

    def step(self, tokens: Tensor) -> Tensor:
        """Feed (rows, beams) tokens. Returns the (rows, beams, width) that predict the next."""
        hidden = self.parts.embed(tokens, self.length)
        self.length += 1
        bias = self.parts.position_bias(self.length) if self.parts.position_bias else None
        for index, block in enumerate(self.parts.blocks):
            attend_to_past = partial(self.self_attentions[index], position_bias=bias)
            attend_to_source = partial(self.cross_attention, index)
            hidden = self._add(hidden, block.self_attention.norm, attend_to_past)
            hidden = self._add(hidden, block.cross_attention.norm, attend_to_source)
            hidden = self._add(hidden, block.ffn_norm, block.ffn)
        self.watch(hidden, self.length)
        return hidden

    def feed(self, tokens: Tensor) -> Tensor:
        """`step` through (rows, beams, length) tokens. Returns the last step's hidden states."""
        for position in range(tokens.shape[2]):
            hidden = self.step(tokens[:, :, position])
        return hidden

    def drop(self, finished: Tensor) -> Compaction:
        """Forget those rows. The others change places, as the returned compaction says."""
        compaction = Compaction.dropping(finished)
        for attention in self.self_attentions:
            attention.compact(compaction)
        self.cross_attention.compact(compaction)
        return compaction

    def follow(self, parents: Tensor) -> None:
        """Give each beam the past of its parent, which `parents` (rows, beams) names."""
        for attention in self.self_attentions:
            attention.follow(parents)

    def _add(self, hidden: Tensor, norm: Function, sublayer: Function) -> Tensor:
        if self.parts.pre_norm:
            return hidden + sublayer(norm(hidden))
        return norm(hidden + sublayer(hidden))
