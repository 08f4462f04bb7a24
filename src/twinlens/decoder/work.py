"""How much of the encoder's arithmetic is done by each site, which an early exit would save."""

from typing import Any

import numpy as np
from torch import nn

from twinlens.decoder.encoder import EncoderSite, encoder_layers
from twinlens.decoder.families import Family


def encoder_work(
    model: Any, family: Family, sites: list[EncoderSite], lengths: list[int]
) -> list[dict[str, Any]]:
    """For each site, its layer, its name and the share of multiply-adds done. The top's is 1."""
    # All counts are for one position, which on average attends to this many.
    attended = np.average(lengths, weights=lengths)
    encoder = model.get_encoder()
    total = 0.0
    if family.speech:  # the first convolution runs at twice the rate of the positions
        total = 2 * encoder.conv1.weight.numel() + encoder.conv2.weight.numel()
    done = {EncoderSite(0, "embedding"): total}
    for number, layer in enumerate(encoder_layers(model, family), 1):
        attention = layer.get_submodule(family.attention)
        scores_and_mixing = 2 * attended * _linear_layers(attention)[0].out_features
        done[EncoderSite(number, "attention")] = total + scores_and_mixing + _products(attention)
        total += scores_and_mixing + _products(layer)
        done[EncoderSite(number, "ffn")] = total
    return [
        {"layer": site.layer, "site": site.name, "share": float(done[site] / total)}
        for site in sites
    ]


def _linear_layers(module: nn.Module) -> list[nn.Linear]:
    return [part for part in module.modules() if isinstance(part, nn.Linear)]


def _products(module: nn.Module) -> int:
    return sum(part.in_features * part.out_features for part in _linear_layers(module))
