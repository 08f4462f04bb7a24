"""An FFN of two or three linear layers, which may carry adapters or be quantised."""

import torch
from torch import Tensor, nn

from twinlens.lenses.ffn.parts.ffn import NO_EXPERT, Activity, Keys
from twinlens.models.copying import private_copy
from twinlens.models.sites import Positions, Site, Visit
from twinlens.models.weights import bias_of, shape_of, weight_of


class DenseFfn:
    """An `Ffn`. It keeps no matrix, so a quantised model is dequantised a layer at a time."""

    def __init__(
        self, gate: nn.Module, up: nn.Module, activation: nn.Module, down: nn.Module
    ) -> None:
        self._gate, self._up, self._down = gate, up, down
        self._activation = private_copy(activation, keep_hooks=False)
        self.units = self.active_units = shape_of(down)[1]
        is_fused = shape_of(gate)[0] == 2 * self.units
        self._is_gated = is_fused or gate is not up
        self.sites = {"activations": Site(down, "input")}

    def activity(self, seen: dict[str, Tensor]) -> Activity:
        activations = seen["activations"]
        return Activity(activations, activations.new_ones(()).expand_as(activations))

    def run(self, inputs: Tensor) -> Activity:
        gate, up, gate_bias, up_bias = (part.float() for part in self._input_side())
        inputs = inputs.to(gate.device)
        activations = self._activate(inputs @ gate.T + gate_bias, inputs @ up.T + up_bias)
        return self.activity({"activations": activations})

    def output(self, activity: Activity) -> Tensor:
        return activity.activations @ weight_of(self._down).float().T + bias_of(self._down)

    def keys(self, units: Tensor) -> Keys:
        gate, up, gate_bias, up_bias = (
            part.detach()[units.to(part.device)].float() for part in self._input_side()
        )
        return Keys(gate, up, gate_bias, up_bias, self._activate)

    def value_products(self, activity: Activity, directions: Tensor) -> Tensor:
        return directions @ weight_of(self._down).float()

    def zeroing(self, positions: Positions, chosen: Tensor) -> list[Visit]:
        def zero(activations: Tensor) -> Tensor:
            mask = chosen.to(activations.device)
            return positions.changed(activations, lambda own: own.masked_fill(mask, 0))

        return [(self.sites["activations"], zero)]

    def expert_and_index(self, units: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(units, NO_EXPERT), units

    def unit_number(self, expert: int, index: int) -> int | None:
        return index if expert == NO_EXPERT and 0 <= index < self.units else None

    def _activate(self, gate: Tensor, up: Tensor) -> Tensor:
        return self._activation(gate) * up if self._is_gated else self._activation(gate)

    def _input_side(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The gate's and up's matrices, then their biases. A fused layer has the gate first."""
        gate, gate_bias = weight_of(self._gate), bias_of(self._gate)
        up, up_bias = gate, gate_bias
        if self._up is not self._gate:
            up, up_bias = weight_of(self._up), bias_of(self._up)
        first, last = slice(self.units), slice(-self.units, None)
        return gate[first], up[last], gate_bias[first], up_bias[last]
