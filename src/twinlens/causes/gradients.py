"""Every component's effect at once: total by integrated gradients, and direct by the weights."""

import warnings
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from twinlens.causes.runs import Activations, Runs
from twinlens.causes.stacks import PartName
from twinlens.errors import TwinlensError
from twinlens.ffn.units import FfnState
from twinlens.lm.anatomy import Anatomy, Seen
from twinlens.models.inspection import model_name
from twinlens.models.sites import Positions, Site, Visit
from twinlens.models.weights import weight_of

Effects = dict[PartName, Tensor]  # each (tokens, components), on the CPU
POINTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # on the line from the first run's embeddings to the second's


def total_effects(runs: Runs, first: Activations, points: Sequence[float] = POINTS) -> Effects:
    """(a - a') · ∇: the difference between the runs, times the objective's mean gradient."""
    second = runs.in_second(first)
    effects = {name: torch.zeros(own.shape[1:3]) for name, own in first.items()}
    depth = sum(name.kind == "residual" for name in runs.stacks.parts)
    for batch in torch.tensor(points).split(runs.copies(depth)):
        for name, gradient in gradients(runs, first, batch).items():
            difference = (first[name] - second[name]).float()
            effects[name] += (gradient.float() * difference).sum((0, 1, 4)).cpu() / len(points)
    return effects


def gradients(runs: Runs, first: Activations, points: Tensor) -> Activations:
    """The objective's gradient at these parts, with one more axis in front for the points."""
    parts, embedding = runs.stacks.parts, runs.embedding
    start, end = first[embedding], runs.in_second([embedding])[embedding]
    mixed = torch.lerp(start, end, points.to(start).view(-1, 1, 1, 1, 1))
    probes: Activations = {}

    def probe(name: PartName, activations: Tensor) -> Tensor:
        probes[name] = torch.zeros_like(activations, requires_grad=True)
        return (mixed.view_as(activations) if name == embedding else activations) + probes[name]

    visits = [(name, parts[name].visits(partial(probe, name))) for name in first]
    try:
        with torch.enable_grad(), warnings.catch_warnings():
            # Where an operator has no backward, torch may only warn, and go on with zeros.
            warnings.filterwarnings("error", ".*autograd kernel was not registered")
            objective = runs.run(runs.first, visits, len(points)).sum()
            found = torch.autograd.grad(objective, list(probes.values()))
    except (RuntimeError, NotImplementedError, UserWarning) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise TwinlensError(
            f"Cannot take gradients through {model_name(runs.stacks.network)}: "
            f"{str(error).partition('. ')[0].rstrip('.')}. `patch` needs none."
        ) from error
    return {
        name: own.reshape(len(points), *first[name].shape)
        for name, own in zip(probes, found, strict=True)
    }


class DirectEffects:
    """The part of each effect that is written straight to the logits, where the answer is read."""

    def __init__(self, runs: Runs, anatomy: Anatomy) -> None:
        self._runs, self._anatomy = runs, anatomy
        branches, tokens = len(runs.objective.branches), len(runs.objective.branches[0]) + 1
        self._shape = branches, tokens
        places = torch.cartesian_prod(torch.arange(branches), torch.arange(-tokens, 0))
        self._positions = Positions(branches, *places.unbind(1))
        self._seen: list[Seen] = [{} for _ in anatomy.layers]
        self._end: Seen = {}

    def recorders(self) -> list[Visit]:
        """For the first run."""
        final = {"final": Site(self._anatomy.unembedding.norm.module, "input")}
        visits = self._positions.recorders(final, self._end)
        for layer, seen in zip(self._anatomy.layers, self._seen, strict=True):
            visits += self._positions.recorders(layer.sites, seen)
        return visits

    def of(self, first: Activations) -> Effects:
        second, direction = self._runs.in_second(first), self._direction()
        effects = {name: torch.zeros(own.shape[1:3]) for name, own in first.items()}
        tokens = self._shape[1]
        for name in (name for name in first if name.stack == "decoder"):
            difference = (first[name] - second[name])[:, -tokens:].float()
            products = self._products(name, direction).to(difference.device).view_as(difference)
            effects[name][-tokens:] = (difference * products).sum((0, 3)).cpu()
        return effects

    def _direction(self) -> Tensor:
        """u for the objective: its gradient before the final norm, whose scale is held."""
        unembedding, final = self._anatomy.unembedding, self._end["final"]
        with torch.enable_grad():
            stream = final.clone().requires_grad_()
            logits = unembedding.logits(unembedding.norm(stream, unembedding.norm.scale(final)))
            objective = self._runs.objective(unembedding.capped(logits).unflatten(0, self._shape))
            return torch.autograd.grad(objective, stream)[0]

    def _products(self, name: PartName, direction: Tensor) -> Tensor:
        layer, seen = self._anatomy.layers[name.layer], self._seen[name.layer]
        if name.kind == "unit":
            return FfnState.recorded(layer, seen).value_products(direction)
        if name.kind == "head":
            return layer.head_products(seen["heads"], direction)
        if name.kind == "cross_head" and (site := self._runs.stacks.parts[name].site):
            heads_out = weight_of(site.module)
            products = direction.to(heads_out.device) @ heads_out.float()
            return products * (torch.nan if layer.attention_post_norm else layer.write_scale)
        return direction * layer.reach
