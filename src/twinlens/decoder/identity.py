"""Telling whether two models are the same one, by what they compute.

Names will not do: a folder may hold any model, and one model has many names. Nor will a hash of
the weights, which changes with the dtype and when an adapter is merged.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from twinlens.decoder.encoder import Encoder, top_site
from twinlens.decoder.families import family_of
from twinlens.decoder.probes import POSITIONS, probe_for
from twinlens.models.checks import tolerance
from twinlens.models.inspection import model_revision

KEPT_LOGITS = 256
LEAST_TOLERANCE = 2e-3  # GPUs run float32 convolutions with fewer bits


@dataclass(frozen=True, eq=False)
class Identity:
    """A model's names, for people, and its outputs on a fixed input, for comparing."""

    name: str
    revision: str | None
    model_type: str
    layers: int
    tolerance: float = field(repr=False)  # the relative error to expect of its precision
    states: Tensor = field(repr=False)  # the encoder's output
    logits: Tensor = field(repr=False)

    @property
    def label(self) -> str:
        return f"{self.name or 'which had no name'} ({self.model_type})"

    def matches(self, other: "Identity") -> bool:
        """Whether the two differ by no more than rounding."""
        allowed = max(self.tolerance, other.tolerance, LEAST_TOLERANCE)

        def close(first: Tensor, second: Tensor) -> bool:
            if first.shape != second.shape:
                return False
            return bool((first - second).norm() <= allowed * first.norm())

        same_kind = (self.model_type, self.layers) == (other.model_type, other.layers)
        return same_kind and close(self.states, other.states) and close(self.logits, other.logits)


def identity_of(model: Any) -> Identity:
    """The user's hooks are no part of it, so a lens can be used on a model that is steered."""
    family = family_of(model.config)
    plain, batch = probe_for(model, family)
    top = top_site(plain, family)
    states = Encoder(plain, family, [top]).encode(batch)[:, 0]
    tokens = torch.arange(POSITIONS, device=plain.device)[None]
    outputs = plain(
        encoder_outputs=BaseModelOutput(last_hidden_state=states),
        decoder_input_ids=tokens,
        return_dict=True,
    )
    return Identity(
        name=model.name_or_path,
        revision=model_revision(model),
        model_type=model.config.model_type,
        layers=top.layer,
        tolerance=tolerance(model),
        states=states[0].float().cpu().contiguous(),
        logits=outputs.logits[0, :, :KEPT_LOGITS].float().cpu().contiguous(),
    )
