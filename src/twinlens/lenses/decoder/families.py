"""What differs between encoder-decoder architectures. A new family is one entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from twinlens.errors import TwinlensError
from twinlens.lenses.decoder.parts import DecoderParts, bart_parts, t5_parts
from twinlens.models.logic_transformer import LogicConfig


@dataclass(frozen=True)
class Family:
    layers: str  # the encoder's list of layers
    final_norm: str | None  # the encoder's own, or None where the architecture has none
    parts: Callable[[Any], DecoderParts] | None  # None leaves decoding to `generate`
    speech: bool = False


T5 = Family("block", "final_layer_norm", t5_parts)
POST_NORM = Family("layers", None, partial(bart_parts, pre_norm=False))
PRE_NORM = Family("layers", "layer_norm", partial(bart_parts, pre_norm=True))

FAMILIES = {
    "t5": T5,  # also Flan-T5, ByT5, CodeT5 and MADLAD
    "mt5": T5,
    "umt5": Family("block", "final_layer_norm", None),
    "bart": POST_NORM,
    "marian": POST_NORM,
    "blenderbot-small": Family("layers", None, None),
    LogicConfig.model_type: POST_NORM,
    "m2m_100": PRE_NORM,  # also NLLB
    "mbart": PRE_NORM,
    "pegasus": PRE_NORM,
    "blenderbot": PRE_NORM,
    "whisper": Family("layers", "layer_norm", PRE_NORM.parts, speech=True),
}


def family_of(config: Any) -> Family:
    if config.model_type in FAMILIES:
        return FAMILIES[config.model_type]
    hint = "" if config.is_encoder_decoder else " For decoder-only models, use the FFN Lens."
    raise TwinlensError(
        f"The DecoderLens does not support {config.name_or_path or 'this model'}, whose "
        f"architecture is {config.model_type!r}. It supports {', '.join(sorted(FAMILIES))}.{hint}"
    )
