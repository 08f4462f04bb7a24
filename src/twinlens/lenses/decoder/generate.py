"""Decoding with the library's own `generate`: for beam search, other families and self-checks."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from twinlens.lenses.decoder.rules import Rules


def generate(
    model: Any, states: Tensor, visible: Tensor | None, prefixes: Tensor, rules: Rules, beams: int
) -> list[list[int]]:
    """Each row's new tokens, with its end token if it reached one."""
    sequences = run_generate(model, states, visible, prefixes, rules, num_beams=beams)
    outputs = []
    for row in sequences[:, prefixes.shape[1] :].tolist():
        ends = (place + 1 for place, token in enumerate(row) if token in rules.end)
        outputs.append(row[: next(ends, None)])
    return outputs


def run_generate(
    model: Any,
    states: Tensor,
    visible: Tensor | None,
    prefixes: Tensor,
    rules: Rules,
    **settings: Any,
) -> Any:
    # A shallow copy shares the weights, and leaves behind the checkpoint's repetition controls.
    plain = copy.copy(model)
    plain.generation_config = GenerationConfig(
        max_new_tokens=rules.max_new_tokens,
        decoder_start_token_id=int(prefixes[0, 0]),
        eos_token_id=rules.end,
        pad_token_id=rules.end[0],
        suppress_tokens=rules.banned or None,
        begin_suppress_tokens=rules.banned_first or None,
        use_cache=getattr(model.config, "use_cache", True),
        **settings,
    )
    if visible is None:
        visible = states.new_ones(states.shape[:2], dtype=torch.bool)
    # Whisper's own override would detect the language and move its window, so go past it.
    return GenerationMixin.generate(
        plain,
        encoder_outputs=BaseModelOutput(last_hidden_state=states),
        attention_mask=visible.long(),
        decoder_input_ids=prefixes,
    )
