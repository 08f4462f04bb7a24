"""A decoder-only model's parts under one set of names, whatever its family."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.families import Family, family_of
from twinlens.models.inspection import model_name


class Norm:
    """RMSNorm or LayerNorm, which is linear once its scale on an input is known."""

    def __init__(self, module: Any, gain_offset: float) -> None:
        self.module = module
        self.centres = "LayerNorm" in type(module).__name__
        self.epsilon = getattr(module, "eps", getattr(module, "variance_epsilon", 1e-5))
        weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
        self.gain = torch.tensor(1.0) if weight is None else weight.float() + gain_offset
        self.bias = torch.tensor(0.0) if bias is None else bias.float()

    def scale(self, inputs: Tensor) -> Tensor:
        return (self.centred(inputs).square().mean(-1, keepdim=True) + self.epsilon).sqrt()

    def fold_into(self, rows: Tensor) -> Tensor:
        """Rows that read the norm's input as `rows` read its output, but for scale and bias."""
        return self.centred(rows * self.gain.to(rows.device))

    def centred(self, vectors: Tensor) -> Tensor:
        return vectors - vectors.mean(-1, keepdim=True) if self.centres else vectors


@dataclass(frozen=True)
class Layer:
    block: nn.Module
    attention_write: nn.Module
    norm: Norm | None
    gate_module: nn.Module
    down: nn.Module
    post_norm: Norm | None
    gate: Tensor  # (units, width)
    up: Tensor  # (units, width)
    values: Tensor  # (width, units)


class Anatomy:
    def __init__(self, model: Any) -> None:
        family = family_of(model.config)
        self.model, self.config = model, model.config.get_text_config()
        self.head = model.get_output_embeddings()
        try:
            self.body = model.get_submodule(family.body)
            self.final_norm = Norm(self.body.get_submodule(family.final_norm), family.gain_offset)
            self.layers = [_layer(block, family) for block in getattr(self.body, family.layers)]
        except AttributeError as error:
            raise TwinlensError(
                f"The FFN Lens does not support {model_name(model)}, which is not built like the "
                f"rest of its family: {error}."
            ) from error
        self.width, self.units = self.layers[0].values.shape
        self.vocabulary = len(self.head.weight)
        self.write_scale = getattr(self.config, "residual_multiplier", 1.0)
        self.soft_cap = getattr(self.config, "final_logit_softcapping", None)
        self.logit_scale = 1.0
        if family.logit_scale:
            name, power = family.logit_scale
            self.logit_scale = getattr(self.config, name) ** power

    @cached_property
    def mean_unembedding(self) -> Tensor:
        sums = [rows.sum(0, dtype=torch.float32) for rows in self.head.weight.split(8192)]
        return torch.stack(sums).sum(0) / self.vocabulary

    def logits(self, normed: Tensor) -> Tensor:
        """Before any soft cap."""
        return self.head(normed).float() * self.logit_scale

    def capped(self, logits: Tensor) -> Tensor:
        return (logits / self.soft_cap).tanh() * self.soft_cap if self.soft_cap else logits


def _layer(block: nn.Module, family: Family) -> Layer:
    part = block.get_submodule
    gate, up, values = (_matrix(part(path)) for path in (family.gate, family.up, family.down))
    if len(gate) == 2 * values.shape[1]:
        gate, up = gate.chunk(2)
    norms = [name for name in family.ffn_norms if getattr(block, name, None) is not None]
    if family.ffn_norms and not norms:
        raise AttributeError(f"its layers have no {family.ffn_norms[0]}")
    norm, post_norm = (
        Norm(part(name), family.gain_offset) if name else None
        for name in (next(iter(norms), None), family.post_norm)
    )
    modules = part(family.gate), part(family.down)
    return Layer(block, part(family.attention_write), norm, *modules, post_norm, gate, up, values)


def _matrix(module: Any) -> Tensor:
    """(outputs, inputs). GPT-2 stores its weights the other way round."""
    if not module.weight.is_floating_point():
        raise AttributeError("its weights are quantised")
    return module.weight.T if isinstance(module, Conv1D) else module.weight
