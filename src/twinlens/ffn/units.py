"""What each part of the model adds to the target's logit (Eq. 1 and 2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import Anatomy, Layer
from twinlens.lm.ffns import Activity
from twinlens.lm.passes import Record, Seen
from twinlens.lm.query import NO_CONTRAST, OWN_CHOICE, Query
from twinlens.lm.unembedding import Unembedding
from twinlens.models.checks import require_finite


@dataclass(frozen=True)
class Directions:
    """u for each position, (positions, width). With a contrast, the two are the same."""

    plain: Tensor
    centred: Tensor  # less the vocabulary's mean, since a shift of all logits changes nothing


def next_token_logits(anatomy: Anatomy, record: Record) -> Tensor:
    """(positions, vocabulary), before any soft cap."""
    logits = anatomy.unembedding.logits(record.normed)
    require_finite(logits, anatomy.model)
    return logits


def targets_of(queries: Sequence[Query], logits: Tensor) -> Tensor:
    """The token to explain at each position: the one given, or the model's own choice."""
    given = torch.tensor([target for query in queries for target in query.targets])
    return torch.where(given == OWN_CHOICE, logits.argmax(1).cpu(), given)


def contrasts_of(queries: Sequence[Query]) -> Tensor:
    return torch.tensor([query.contrast for query in queries for _ in query.positions])


def directions_of(
    unembedding: Unembedding, final_scale: Tensor, targets: Tensor, contrasts: Tensor | None = None
) -> Directions:
    """`final_scale` is what the final norm divides each position's residual by, (positions, 1)."""
    rows = unembedding.rows(targets)
    plain, centred = rows, rows - unembedding.mean_row
    if contrasts is not None:
        has_contrast = (contrasts != NO_CONTRAST).to(rows.device)[:, None]
        difference = rows - unembedding.rows(contrasts)
        plain = difference.where(has_contrast, plain)
        centred = difference.where(has_contrast, centred)
    return Directions(
        unembedding.direction(plain, final_scale), unembedding.direction(centred, final_scale)
    )


def layer_contributions(
    layer: Layer, seen: Seen, direction: Tensor, centred_direction: Tensor
) -> dict[str, Tensor]:
    """Each block's whole write to the residual stream, dotted with u. They are in logits."""
    ffn_write = layer.ffn_write(seen["ffn_output"])
    contributions = {
        "contribution": along(ffn_write, direction),
        "centred_contribution": along(ffn_write, centred_direction),
    }
    for name in ("attention", "cross_attention"):
        if name in seen:
            write = seen[name] * layer.write_scale
            contributions[f"{name}_contribution"] = along(write, direction)
    return contributions


def along(vectors: Tensor, directions: Tensor) -> Tensor:
    """Each vector's dot product with its direction, on the CPU."""
    return (vectors * directions.to(vectors.device)).sum(-1).cpu()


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
