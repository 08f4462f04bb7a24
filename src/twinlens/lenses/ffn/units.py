"""Critical units (Eq. 4), and their push on a direction of the residual stream."""

from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lenses.ffn.parts.anatomy import Anatomy
from twinlens.lenses.ffn.parts.ffn import Activity
from twinlens.lenses.ffn.parts.layer import Layer
from twinlens.lenses.ffn.recording import Seen


@dataclass(frozen=True)
class Units:
    """k units of one layer, for each of some positions."""

    layer: Layer
    residual: Tensor  # (positions, width): r, as it enters the FFN's norm
    numbers: Tensor  # (positions, k), and so on
    contributions: Tensor  # α_m ⟨v_m, u⟩
    slopes: Tensor  # what each adds per unit of activation: ⟨v_m, u⟩, times the router's weight

    def push(self, residuals: Tensor, norm_scale: Tensor | None = None) -> Tensor:
        """The sum of their contributions if the FFN were given these (..., positions, width).

        The direction, the router and any norm after the FFN are held as they are.
        """
        norm = self.layer.norm
        inputs = norm(residuals, norm_scale) if norm else residuals
        return (self.layer.ffn.keys(self.numbers).activations(inputs) * self.slopes).sum(-1)

    def gradient(self, *, hold_scale: bool = False) -> Tensor:
        """g: the gradient of the push with respect to r, through the FFN's input norm."""
        norm = self.layer.norm
        scale = norm.scale(self.residual) if norm and hold_scale else None
        with torch.enable_grad():
            residual = self.residual.clone().requires_grad_()
            return torch.autograd.grad(self.push(residual, scale).sum(), residual)[0]


@dataclass(frozen=True)
class FfnState:
    """One layer's FFN at some positions."""

    layer: Layer
    residual: Tensor
    activity: Activity
    output: Tensor

    @classmethod
    def recorded(cls, layer: Layer, seen: Seen) -> "FfnState":
        return cls(layer, seen["residual"], layer.ffn.activity(seen), seen["ffn_output"])

    @classmethod
    def from_residual(cls, layer: Layer, residual: Tensor) -> "FfnState":
        """From a stored residual and the weights, with no forward pass."""
        activity = layer.ffn.run(layer.normed(residual))
        residual = residual.to(activity.activations.device)
        return cls(layer, residual, activity, layer.ffn.output(activity))

    def value_products(self, directions: Tensor) -> Tensor:
        """(positions, units): ⟨v_m, u⟩. A norm after the FFN is part of v_m."""
        directions = self.layer.before_write(directions, self.output, self.layer.post_norm)
        return self.layer.ffn.value_products(self.activity, directions)

    def critical_units(self, directions: Tensor, count: int) -> Units:
        """The units that add most along each position's direction, largest first."""
        return self.largest_units(self.value_products(directions), count)

    def largest_units(self, products: Tensor, count: int) -> Units:
        """`critical_units`, where the value products are already known."""
        contributions = self.activity.activations * products
        contributions.masked_fill_(self.activity.router_weights == 0, -torch.inf)
        return self.units(contributions.topk(count).indices, products)

    def units(self, numbers: Tensor, value_products: Tensor) -> Units:
        """The given (positions, k) units."""
        numbers = numbers.to(value_products.device)
        products = value_products.gather(1, numbers)
        contributions = self.activity.activations.gather(1, numbers) * products
        slopes = self.activity.router_weights.gather(1, numbers) * products
        return Units(self.layer, self.residual, numbers, contributions, slopes)

    def units_in_use(self, position: int) -> Tensor:
        """What a random control draws from: a unit of an unused expert would change nothing."""
        return self.activity.router_weights[position].nonzero()[:, 0].cpu()


def critical_count(anatomy: Anatomy, k: int | None) -> int:
    """k, which is 1% of the hidden size unless given."""
    if k is not None and k > anatomy.active_units:
        in_use = " in use at a time" if anatomy.has_experts else ""
        raise TwinlensError(
            f"k is {k}, but this model's layers have {anatomy.active_units} units{in_use}."
        )
    return k or max(1, anatomy.width // 100)
