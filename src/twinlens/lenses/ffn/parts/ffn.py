"""What the lens asks of an FFN. How its weights are stored is that FFN's own business."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from twinlens.models.sites import Positions, Site, Visit

NO_EXPERT = -1  # for the units of a shared expert, and of a dense layer among sparse ones


@dataclass(frozen=True)
class Activity:
    """An FFN at work on some tokens. Both are (positions, units)."""

    activations: Tensor  # α, which takes in the router's weight
    router_weights: Tensor  # 1 in a dense FFN, and 0 where the unit's expert is not used


@dataclass(frozen=True)
class Keys:
    """The input side of k units, in float32. In an ungated FFN, `up` is `gate`."""

    gate: Tensor  # (positions, k, width)
    up: Tensor
    gate_bias: Tensor  # (positions, k)
    up_bias: Tensor
    activate: Callable[[Tensor, Tensor], Tensor]  # from the gate's and up's outputs

    def activations(self, inputs: Tensor) -> Tensor:
        """(positions, width) normed inputs -> (positions, k), before any router's weight."""
        gate = (self.gate @ inputs[..., None])[..., 0] + self.gate_bias
        up = (self.up @ inputs[..., None])[..., 0] + self.up_bias
        return self.activate(gate, up)


class Ffn(Protocol):
    """Units are numbered through the whole FFN, one expert after another."""

    units: int
    active_units: int  # for one token
    sites: dict[str, Site]  # what `activity` needs from a forward pass

    def activity(self, seen: dict[str, Tensor]) -> Activity:
        """From what was recorded at `sites`."""

    def run(self, inputs: Tensor) -> Activity:
        """From (positions, width) normed inputs and the weights alone."""

    def output(self, activity: Activity) -> Tensor:
        """(positions, width): Σ α_m v_m, and the bias."""

    def keys(self, units: Tensor) -> Keys:
        """Of (positions, k) units."""

    def value_products(self, activity: Activity, directions: Tensor) -> Tensor:
        """(positions, units): ⟨v_m, direction⟩ for every unit in use."""

    def zeroing(self, positions: Positions, chosen: Tensor) -> list[Visit]:
        """Visits that ablate the units that are True in (positions, units)."""

    def expert_and_index(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """Each unit's expert, and its index within that expert."""

    def unit_number(self, expert: int, index: int) -> int | None:
        """The reverse of `expert_and_index`. None if there is no such unit."""
