"""A model as the FFN Lens sees it: layers, then the unembedding."""

from typing import Any

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.parts.families import family_of
from twinlens.lenses.ffn.parts.layer import Layer, part
from twinlens.lenses.ffn.parts.unembedding import Unembedding
from twinlens.models.inspection import depends_on_batch, has_hooks, model_name
from twinlens.models.norms import Norm

# What a module raises when it is missing, or is not of the kind that its family's entry says.
MISFITS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)


class Anatomy:
    """In an encoder-decoder, `body` is the decoder."""

    def __init__(self, model: Any) -> None:
        family = family_of(model.config)
        self.model, self.config = model, model.config.get_text_config()
        self.has_encoder: bool = model.config.is_encoder_decoder
        self.has_experts = family.experts is not None
        self.is_hooked = has_hooks(model)
        # Such a prompt shares no batch and no prefix with another.
        self.runs_alone = self.has_encoder or depends_on_batch(model)
        self.width: int = self.config.hidden_size
        try:
            self.body = part(model, family.body)
            blocks = part(self.body, family.layers)
            self.layers = [Layer(block, family, self.config) for block in blocks]
            final_norm = Norm(part(self.body, family.final_norm), self.width)
            logit_scale = family.logit_scale(self.config) if family.logit_scale else 1.0
            self.unembedding = Unembedding(model, final_norm, logit_scale)
        except MISFITS as error:
            raise misfit(model, error) from error
        self.active_units = min(layer.ffn.active_units for layer in self.layers)


def misfit(model: Any, cause: object) -> TwinlensError:
    return TwinlensError(
        f"The FFN Lens does not support {model_name(model)}, which is not built like the "
        f"rest of its family: {str(cause).partition(chr(10))[0].rstrip('.')}."
    )
