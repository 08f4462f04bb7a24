"""The stacked weights of a layer's experts, in one layout whatever the family's."""

from typing import Any

import torch
from torch import Tensor

from twinlens.models.copying import private_copy
from twinlens.models.weights import parameter_of


class ExpertWeights:
    """Matrices are (experts, units, width). gpt-oss stores them transposed, with biases."""

    def __init__(self, experts: Any) -> None:
        self._experts = experts
        bare = getattr(experts, "get_base_layer", lambda: experts)()  # inside any adapter
        self._bare = private_copy(bare, keep_hooks=False)
        self._is_gpt_oss = hasattr(bare, "gate_up_proj_bias")
        self.count = bare.down_proj.shape[0]
        self.size = bare.down_proj.shape[1 if self._is_gpt_oss else 2]

    def input_side(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gate's and up's matrices, then their (experts, units) biases."""
        fused = parameter_of(self._experts, "gate_up_proj")
        if self._is_gpt_oss:  # gate and up alternate
            bias = self._bare.gate_up_proj_bias
            return fused.mT[:, ::2], fused.mT[:, 1::2], bias[:, ::2], bias[:, 1::2]
        gate, up = fused.chunk(2, 1)
        no_bias = fused.new_zeros(self.count, self.size)
        return gate, up, no_bias, no_bias

    def values(self) -> Tensor:
        down = parameter_of(self._experts, "down_proj")
        return down if self._is_gpt_oss else down.mT

    def output_bias(self) -> Tensor:
        """(experts, width)."""
        if self._is_gpt_oss:
            return self._bare.down_proj_bias
        return torch.zeros(self._bare.down_proj.shape[:2], device=self._bare.down_proj.device)

    def activate(self, gate: Tensor, up: Tensor) -> Tensor:
        if self._is_gpt_oss:  # both are clipped
            limit = self._bare.limit
            gate, up = gate.clamp_max(limit), up.clamp(-limit, limit)
            return gate * (self._bare.alpha * gate).sigmoid() * (up + 1)
        return self._bare.act_fn(gate) * up
