"""One pass whose attention can be taken apart: by head, by source token, and by route."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from twinlens.errors import TwinlensError
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.passes import Seen
from twinlens.models.checks import tolerance
from twinlens.models.inspection import model_name
from twinlens.models.norms import Norm
from twinlens.models.sites import Site, Visit, visiting


class Attended(NamedTuple):
    values: Tensor  # (heads, source tokens), or (heads, 1) for a mixer that has no pattern
    has_pattern: bool


class AttentionPass:
    """It keeps each block's own graph, so autograd does the splitting, in any architecture.

    The model must use eager attention, which gives its weights.
    """

    def __init__(self, anatomy: Anatomy, ids: list[int]) -> None:
        self._anatomy, self._length = anatomy, len(ids)
        self._seen: list[Seen] = [{} for _ in anatomy.layers]
        end: Seen = {}

        def keep(seen: Seen, name: str, activations: Tensor | None) -> Tensor | None:
            if activations is None:
                return None
            if name == "block_input":
                seen[name] = activations.detach().clone().requires_grad_()
                return seen[name].clone()  # which the block may change in place
            in_graph = name in ("heads", "weights")
            seen[name] = activations if in_graph else activations.detach().clone()
            return None

        visits: list[Visit] = [
            (Site(anatomy.unembedding.norm.module, "input"), partial(keep, end, "final"))
        ]
        for layer, seen in zip(anatomy.layers, self._seen, strict=True):
            sites = layer.sites | {"weights": Site(layer.attention, "output", 1)}
            visits += [(site, partial(keep, seen, name)) for name, site in sites.items()]
            norms = [own for own in layer.block.children() if "Norm" in type(own).__name__]
            visits += [visit for own in norms for visit in _holding_scale(Norm(own, anatomy.width))]
        with torch.enable_grad(), visiting(visits):
            anatomy.body(
                input_ids=torch.tensor([ids], device=anatomy.model.device), use_cache=False
            )
        self.final = end["final"].reshape(len(ids), -1).float()

    def at(self, layer: int, position: int) -> Seen:
        """A layer's activations at one token, each (1, width)."""
        return {
            name: own.detach().reshape(self._length, -1)[position : position + 1].float()
            for name, own in self._seen[layer].items()
            if name != "weights"
        }

    def attended(self, layer: int, position: int, direction: Tensor) -> Attended:
        """What each head brings to a position from each source token, along a direction."""
        seen, own = self._seen[layer], self.at(layer, position)
        by_head = self._anatomy.layers[layer].head_contributions(own["heads"], direction)[0]
        if "weights" not in seen or not seen["weights"].requires_grad:
            return Attended(by_head[:, None].cpu(), has_pattern=False)
        along_heads = self._along_heads(layer, position, direction)
        [slopes] = torch.autograd.grad(
            seen["heads"], seen["weights"], along_heads, retain_graph=True
        )
        values = (seen["weights"].detach() * slopes)[0, :, position].float()
        if (values.sum(1) - by_head).norm() > 10 * tolerance(
            self._anatomy.model
        ) * values.norm() + 1e-6:
            raise TwinlensError(
                f"{model_name(self._anatomy.model)} fails the chain's self-check: the heads of "
                f"layer {layer} are not sums over the tokens that they attend to."
            )
        return Attended(values.cpu(), has_pattern=True)

    def routes(
        self, layer: int, head: int, position: int, source: int, direction: Tensor
    ) -> dict[str, tuple[int, Tensor]]:
        """How the stream sets what a head brings from a source: by its value, query and key.

        Each is a token, and the gradient at the block's input there.
        """
        seen = self._seen[layer]
        heads, weights, stream = seen["heads"], seen["weights"], seen["block_input"]
        along_head = self._along_heads(layer, position, direction)
        by_head = along_head.view(self._length, weights.shape[1], -1)
        by_head[:, torch.arange(weights.shape[1]) != head] = 0
        whole, slopes = torch.autograd.grad(heads, [stream, weights], along_head, retain_graph=True)

        def through_pattern(slopes: Tensor) -> Tensor:
            return torch.autograd.grad(weights, stream, slopes, retain_graph=True)[0][0].float()

        value = whole[0].float() - through_pattern(slopes)
        of_source = torch.zeros_like(slopes)
        of_source[0, head, position, source] = slopes[0, head, position, source]
        pattern = through_pattern(of_source)
        routes = {
            "value": (source, value[source][None]),
            "query": (position, pattern[position][None]),
        }
        # Where a token attends to itself, its query and key are one gradient.
        return routes | ({"key": (source, pattern[source][None])} if source != position else {})

    def _along_heads(self, layer: int, position: int, direction: Tensor) -> Tensor:
        """The direction as it reads the heads' outputs, at one position and nowhere else."""
        products = self._anatomy.layers[layer].head_products(
            self.at(layer, position)["heads"], direction
        )
        everywhere = torch.zeros(
            self._seen[layer]["heads"].shape,
            dtype=self._seen[layer]["heads"].dtype,
            device=products.device,
        )
        everywhere.view(self._length, -1)[position] = products[0]
        return everywhere


def _holding_scale(norm: Norm) -> list[Visit]:
    """Visits after which a norm gives what it did, with no gradient through its scale."""
    given: list[Tensor] = []

    def hold(output: Tensor) -> Tensor:
        inputs = given.pop().float()
        held = norm(inputs, norm.scale(inputs).detach()).to(output)
        return output.detach() + (held - held.detach())

    return [(Site(norm.module, "input"), given.append), (Site(norm.module, "output"), hold)]
