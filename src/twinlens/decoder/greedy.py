"""Greedy decoding of every item's every site in one batch, dropping rows as they finish."""

from collections.abc import Callable

import torch
from torch import Tensor

from twinlens.decoder.parts import DecoderParts
from twinlens.decoder.settings import GenerationSettings
from twinlens.decoder.stepping import Stepper
from twinlens.models.top_tokens import TopTokens
from twinlens.models.weights import bias_of, weight_of

# (rows, width) from the last block, and the tokens to suppress -> each row's likeliest token.
TokenPicker = Callable[[Tensor, list[int]], Tensor]


def greedy(
    stepper: Stepper, pick: TokenPicker, prefixes: Tensor, settings: GenerationSettings
) -> list[list[int]]:
    """Each row's new tokens after its prefix, with its end token if it reached one."""
    outputs: list[list[int]] = [[] for _ in prefixes]
    live_rows = torch.arange(len(prefixes), device=prefixes.device)
    end_tokens = prefixes.new_tensor(settings.end_tokens)
    unread = prefixes
    for step in range(settings.max_new_tokens):
        hidden = stepper.feed(unread[:, None])
        tokens = pick(hidden[:, 0], settings.suppressed_at(step))
        for row, token in zip(live_rows.tolist(), tokens.tolist(), strict=True):
            outputs[row].append(token)
        finished = torch.isin(tokens, end_tokens)
        if finished.all():
            break
        if finished.any():
            compaction = stepper.drop(finished)
            live_rows = compaction.apply(live_rows)
            tokens = compaction.apply(tokens)
        unread = tokens[:, None]
    return outputs


def token_picker(parts: DecoderParts) -> TokenPicker:
    """The argmax of `parts.logits`, found without making them all."""
    bias = bias_of(parts.head).float()
    if parts.logit_bias is not None:
        bias = bias + parts.logit_bias
    top_tokens = TopTokens(weight_of(parts.head), bias)

    def pick(hidden: Tensor, suppressed: list[int]) -> Tensor:
        _, tokens = top_tokens(parts.final_norm(hidden), 1, suppressed)
        return tokens[:, 0]

    return pick
