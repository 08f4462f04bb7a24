"""A small fixed input, with which a model is checked and recognised whatever it is asked."""

from typing import Any

import torch
from torch import nn

from twinlens.decoder.families import Family
from twinlens.decoder.inputs import Batch
from twinlens.models.copying import private_copy

POSITIONS = 8


def probe_for(model: Any, family: Family) -> tuple[Any, Batch]:
    """A copy of the model, and a batch of one item for it.

    The copy has none of the user's hooks, which may be written for the user's own input.
    """
    model = private_copy(model, keep_hooks=False)
    if family.speech:
        _shorten_window(model)
        shape = 1, model.config.num_mel_bins, 2 * POSITIONS
        features = torch.arange(shape[1] * shape[2], dtype=torch.float32).sin().view(shape)
    else:
        # Special tokens come first in most vocabularies.
        features = (4 + torch.arange(POSITIONS)[None]) % model.config.vocab_size
    return model, Batch(features, torch.ones(1, POSITIONS, dtype=torch.bool), [POSITIONS])


def _shorten_window(model: Any) -> None:
    """Whisper insists on 30 seconds, which take a large model many seconds to encode."""
    encoder = model.get_encoder()
    first_positions = encoder.embed_positions.weight[:POSITIONS]
    encoder.embed_positions = nn.Embedding.from_pretrained(first_positions)
    model.config.max_source_positions = POSITIONS
