"""Whether the tokens that a reading shows are what the units use. Any reading can be judged."""

from torch import Tensor

from twinlens.ffn.readings import orthonormal_basis, project
from twinlens.ffn.units import Units
from twinlens.lm.anatomy import Layer
from twinlens.lm.unembedding import Unembedding
from twinlens.models.sites import Positions, Visit


def token_subspace(unembedding: Unembedding, token_ids: Tensor) -> Tensor:
    """A basis of the directions û of each position's (positions, top) tokens."""
    return orthonormal_basis(unembedding.token_directions(token_ids))


def erased(residual: Tensor, subspace: Tensor) -> Tensor:
    return residual - project(residual, subspace).to(residual.device)


def push_lost(units: Units, subspace: Tensor) -> Tensor:
    """How much of the push goes when the subspace is removed from the FFN's input."""
    return units.push(units.residual) - units.push(erased(units.residual, subspace))


def push_carried(units: Units, subspace: Tensor, other_residual: Tensor) -> Tensor:
    """How much push another item gains on these units when only the subspace is copied to it."""
    copied = project(units.residual - other_residual, subspace).to(other_residual.device)
    return units.push(other_residual + copied) - units.push(other_residual)


def erasing(layer: Layer, positions: Positions, residual: Tensor, where: Tensor) -> Visit:
    """The intervention that gives one FFN another residual, at the positions that are True.

    The stream itself keeps its own, so all that changes is what this FFN writes.
    """

    def replace_input(inputs: Tensor) -> Tensor:
        normed, chosen = layer.normed(residual.to(inputs.device)), where.to(inputs.device)
        return positions.changed(inputs, lambda own: normed.where(chosen[:, None], own))

    return layer.ffn_input, replace_input
