"""The self-check that the greedy loop computes what the model's own `generate` does."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lenses.decoder.generate import run_generate
from twinlens.lenses.decoder.greedy import Decoding
from twinlens.lenses.decoder.parts import DecoderParts
from twinlens.lenses.decoder.rules import Rules
from twinlens.models.checks import require_finite, tolerance
from twinlens.models.inspection import model_name

STEPS = 3


def check_against_generate(
    model: Any,
    parts: DecoderParts,
    states: Tensor,
    visible: Tensor | None,
    prefix: Tensor,
    rules: Rules,
) -> None:
    """Compare logits on one row. Tokens alone would hide small faults, and trip on ties."""
    rules = replace(rules, max_new_tokens=min(STEPS, rules.max_new_tokens))
    own = run_generate(
        model, states, visible, prefix, rules, output_logits=True, return_dict_in_generate=True
    )
    expected = torch.cat(own.logits)
    require_finite(expected, model)
    decoding = Decoding(parts, states, visible, own.sequences.shape[1])
    hidden = torch.cat([decoding.step(tokens) for tokens in own.sequences.T[:-1]])
    error = (parts.unembed(hidden[-len(expected) :]) - expected).abs().max()
    if not error <= tolerance(model) * expected.abs().max():
        raise TwinlensError(
            f"{model_name(model)} fails the DecoderLens self-check: at the top layer the lens is "
            f"{error:.3g} away from the model's own logits, so it would misread this model."
        )
