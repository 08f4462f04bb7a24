"""f(Enc(w)_i): each encoder layer's states, through the encoder's final norm exactly once."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor, nn

from twinlens.errors import TwinlensError
from twinlens.lenses.decoder.families import Family
from twinlens.models.checks import require_finite, tolerance
from twinlens.models.inspection import model_name
from twinlens.models.sites import Site

CPU_POSITIONS = 768  # encoded at a time: enough for fast products, and few enough to stay in cache


def encoder_layers(model: Any, family: Family) -> nn.ModuleList:
    return getattr(model.get_encoder(), family.layers)


def layer_states(
    model: Any, family: Family, features: Tensor, visible: Tensor | None, layers: list[int]
) -> Tensor:
    """States as (items, layers, positions, width). Layer 0 is the embedding output."""
    positions = model.config.max_source_positions if visible is None else visible.shape[1]
    size = max(1, CPU_POSITIONS // positions) if features.is_cpu else len(features)
    states = None
    for start in range(0, len(features), size):
        items = slice(start, start + size)
        if visible is None:
            found = _encode(model, family, features[items], None, layers)
        else:
            used = items, slice(int(visible[items].sum(1).max()))
            found = _encode(model, family, features[used], visible[used], layers)
        if states is None:
            states = found[0].new_zeros(len(features), len(layers), positions, found[0].shape[2])
        for place, hidden in enumerate(found):
            states[items, place, : hidden.shape[1]] = hidden
    assert states is not None
    return states


def _encode(
    model: Any, family: Family, features: Tensor, visible: Tensor | None, layers: list[int]
) -> list[Tensor]:
    encoder, blocks = model.get_encoder(), encoder_layers(model, family)
    final_norm = getattr(encoder, family.final_norm) if family.final_norm else nn.Identity()
    normed: dict[int, Tensor] = {}

    def keep(layer: int, hidden: Tensor) -> None:
        normed[layer] = final_norm(hidden)

    with ExitStack() as hooks:
        for layer in set(layers) - {len(blocks)}:
            hooks.enter_context(Site(blocks[layer], "input").visit(partial(keep, layer)))
        hooks.enter_context(Site(blocks[-1], "output").visit(partial(keep, len(blocks))))
        mask = {} if visible is None else {"attention_mask": visible.long()}
        top = encoder(features, **mask, return_dict=True).last_hidden_state

    require_finite(top, model)
    ours = normed[len(blocks)].to(top.device)
    if (ours - top).abs().max() > tolerance(model) * top.abs().max():
        raise TwinlensError(
            f"{model_name(model)} fails the DecoderLens self-check: its encoder does not end as "
            "its family's does, so the lens would misread it."
        )
    return [normed[layer].to(model.device) for layer in layers]


def state_table(item: int, layers: list[int], states: Tensor) -> pd.DataFrame:
    """One item's (layers, positions, width) states, a row for each layer and position."""
    index = pd.MultiIndex.from_product(
        [[item], layers, range(states.shape[1])], names=["item", "layer", "position"]
    )
    return index.to_frame(index=False).assign(
        state=list(states.flatten(0, 1).float().cpu().numpy())
    )
