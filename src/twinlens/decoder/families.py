"""What differs between encoder-decoder architectures. A new family is one entry here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from twinlens.decoder.parts import DecoderParts, bart_parts, t5_parts
from twinlens.errors import TwinlensError
from twinlens.models.logic_transformer import LogicConfig


@dataclass(frozen=True)
class Family:
    """Where the lens finds things. The self-check holds every entry against the model."""

    layers: str  # the encoder's list of layers
    final_norm: str | None  # the encoder's own. Post-norm architectures have none.
    attention: str  # in an encoder layer
    norm_after_attention: str  # the norm that is fed the layer's input plus its attention's output
    parts: Callable[[Any], DecoderParts] | None  # None leaves decoding to the model's `generate`
    speech: bool = False


T5 = Family(
    layers="block",
    final_norm="final_layer_norm",
    attention="layer.0.SelfAttention",
    norm_after_attention="layer.1.layer_norm",
    parts=t5_parts,
)
POST_NORM = Family(
    layers="layers",
    final_norm=None,
    attention="self_attn",
    norm_after_attention="self_attn_layer_norm",
    parts=partial(bart_parts, pre_norm=False),
)
PRE_NORM = Family(
    layers="layers",
    final_norm="layer_norm",
    attention="self_attn",
    norm_after_attention="final_layer_norm",
    parts=partial(bart_parts, pre_norm=True),
)

FAMILIES = {
    "t5": T5,  # also Flan-T5, ByT5, CodeT5 and MADLAD
    "mt5": T5,
    "umt5": replace(T5, parts=None),
    "bart": POST_NORM,
    "marian": POST_NORM,
    "blenderbot-small": replace(POST_NORM, parts=None),
    LogicConfig.model_type: POST_NORM,
    "m2m_100": PRE_NORM,  # also NLLB
    "mbart": PRE_NORM,
    "pegasus": PRE_NORM,
    "blenderbot": PRE_NORM,
    "whisper": replace(PRE_NORM, speech=True),
}


def family_of(config: Any) -> Family:
    """The model's family. Any other architecture is refused by name."""
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    hint = "" if config.is_encoder_decoder else " For decoder-only models, use the FFN Lens."
    raise TwinlensError(
        f"The DecoderLens does not support {config.name_or_path or 'this model'}, whose "
        f"architecture is {config.model_type!r}. It supports {', '.join(sorted(FAMILIES))}.{hint}"
    )
