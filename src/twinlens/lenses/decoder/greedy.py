"""Greedy decoding of every item's every layer in one batch, dropping rows as they finish."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from twinlens.lenses.decoder.attention import (
    CachedCrossAttention,
    Compaction,
    SelfAttention,
    folded_cross_attention,
)
from twinlens.lenses.decoder.parts import DecoderParts, Step
from twinlens.lenses.decoder.rules import Rules
from twinlens.models.kernels import logit_chunks, top_tokens


class Decoding:
    """A decoder partway through a batch. Without a `visible` mask, the states are speech."""

    def __init__(
        self, parts: DecoderParts, states: Tensor, visible: Tensor | None, length: int
    ) -> None:
        self.parts = parts
        self.position = 0
        self.bias = parts.position_bias(length) if parts.position_bias else None
        self.own = [SelfAttention(b.self_attention, len(states), length) for b in parts.blocks]
        self.cross: list[CachedCrossAttention] = []
        # What cross-attention needs beside its cache: the states, or else the padding's bias.
        if visible is None:
            self.context = states
        else:
            self.context = visible.to(states.dtype).log()[:, None, None]
            self.cross = [
                CachedCrossAttention(b.cross_attention, states, visible) for b in parts.blocks
            ]

    def step(self, tokens: Tensor) -> Tensor:
        """Feed one token a row, and return the hidden states that predict the next."""
        hidden = self.parts.embed(tokens, self.position)
        self.position += 1
        seen = slice(self.position)
        bias = None if self.bias is None else self.bias[:, seen, seen][:, -1:]
        for index, block in enumerate(self.parts.blocks):
            own = partial(self.own[index], bias=bias)
            cross = (
                partial(self.cross[index], padding=self.context)
                if self.cross
                else partial(folded_cross_attention, block.cross_attention, self.context)
            )
            hidden = self._add(hidden, block.self_attention.norm, own)
            hidden = self._add(hidden, block.cross_attention.norm, cross)
            hidden = self._add(hidden, block.ffn_norm, block.ffn)
        return hidden

    def compact(self, compaction: Compaction) -> None:
        self.context = compaction.apply(self.context)
        for own in self.own:
            own.compact(compaction)
        for cross in self.cross:
            cross.compact(compaction)

    def _add(self, hidden: Tensor, norm: Step, sublayer: Step) -> Tensor:
        if self.parts.pre_norm:
            return hidden + sublayer(norm(hidden))
        return norm(hidden + sublayer(hidden))


def greedy(
    parts: DecoderParts,
    states: Tensor,
    visible: Tensor | None,
    prefixes: Tensor,
    rules: Rules,
    check: Callable[[Tensor], None],
) -> list[list[int]]:
    """Each row's new tokens, with its end token if it reached one. It overwrites speech states."""
    decoding = Decoding(parts, states, visible, prefixes.shape[1] + rules.max_new_tokens)
    *forced, tokens = prefixes.T
    for column in forced:
        decoding.step(column)

    end = prefixes.new_tensor(rules.end)
    written = prefixes.new_full((len(states), rules.max_new_tokens), -1)
    live = torch.arange(len(states), device=states.device)
    for place in range(rules.max_new_tokens):
        hidden = decoding.step(tokens)
        check(hidden)
        tokens = _best_tokens(parts, hidden, rules.banned + rules.banned_first * (place == 0))
        written[live, place] = tokens
        finished = torch.isin(tokens, end)
        if finished.all():
            break
        if finished.any():
            compaction = Compaction.dropping(finished)
            decoding.compact(compaction)
            live, tokens = compaction.apply(live), compaction.apply(tokens)
    return [[token for token in row if token >= 0] for row in written.tolist()]


def _best_tokens(parts: DecoderParts, hidden: Tensor, banned: list[int]) -> Tensor:
    best = []
    for rows in logit_chunks(hidden, parts.vocabulary):
        logits = parts.unembed(rows)
        logits[:, banned] = -torch.inf
        best.append(top_tokens(logits, 1)[:, 0])
    return torch.cat(best)
