"""Decoding with the library's own `generate`, for models that the fast loop cannot stand in for."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from twinlens.decoder.settings import GenerationSettings


def generate(
    model: Any,
    states: Tensor,
    attention_mask: Tensor,
    prefixes: Tensor,
    settings: GenerationSettings,
    *observers: Callable[[Tensor, Tensor], Tensor],
) -> list[list[int]]:
    """Each row's new tokens, with its end token if it reached one.

    Args:
        states: (rows, positions, width), in the place of the encoder's output.
        attention_mask: (rows, positions).
        prefixes: (rows, prefix length).
        observers: Logits processors, which are shown every step's tokens and scores.
    """
    # A shallow copy shares the weights, and leaves behind the checkpoint's repetition controls.
    plain = copy.copy(model)
    plain.generation_config = GenerationConfig(
        max_new_tokens=settings.max_new_tokens + settings.forced_bos,
        num_beams=settings.num_beams,
        decoder_start_token_id=int(prefixes[0, 0]),
        forced_bos_token_id=int(prefixes[0, -1]) if settings.forced_bos else None,
        eos_token_id=settings.end_tokens,
        pad_token_id=settings.end_tokens[0],
        suppress_tokens=settings.suppressed or None,
        begin_suppress_tokens=settings.suppressed_first or None,
        use_cache=getattr(model.config, "use_cache", True),
    )
    # Whisper's own override would detect the language and move its window, so go past it.
    sequences = GenerationMixin.generate(
        plain,
        encoder_outputs=BaseModelOutput(last_hidden_state=states),
        attention_mask=attention_mask.long(),
        decoder_input_ids=prefixes[:, :-1] if settings.forced_bos else prefixes,
        logits_processor=list(observers),
    )
    new_tokens = sequences[:, prefixes.shape[1] :].tolist()
    return [_up_to_end(tokens, settings.end_tokens) for tokens in new_tokens]


def _up_to_end(tokens: list[int], end_tokens: list[int]) -> list[int]:
    for count, token in enumerate(tokens, 1):
        if token in end_tokens:
            return tokens[:count]
    return tokens
