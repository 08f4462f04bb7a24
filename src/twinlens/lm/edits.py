"""Changing chosen units or heads at chosen positions, while a model runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from twinlens.lm.anatomy import Layer
from twinlens.models.kernels import WIDENED_ROWS
from twinlens.models.sites import Site, Visit, Visitor


@dataclass(frozen=True)
class Part:
    """Components that lie side by side at every token: a layer's units, or its heads."""

    visits: Callable[[Visitor], list[Visit]]
    count: int
    site: Site | None = None  # where one module takes or gives them all

    @classmethod
    def at(cls, site: Site, count: int = 1) -> "Part":
        return cls(lambda visitor: [(site, visitor)], count, site)

    @classmethod
    def of(cls, layer: Layer, kind: str) -> "Part":
        if kind == "unit":
            return cls(layer.ffn.visits, layer.ffn.units)
        return cls.at(layer.sites["heads"], layer.head_count)

    def by_component(self, activations: Tensor, batch_size: int) -> Tensor:
        """(rows, tokens, components, width). Some modules see a batch as one long row of tokens."""
        return activations.reshape(batch_size, -1, self.count, activations.shape[-1] // self.count)


@dataclass(frozen=True)
class Edit:
    """A function on some components of a part. By default it zeroes them."""

    part: Part
    places: Tensor  # (n, 3): a row of the batch, a token of the pass, and a component's number
    change: Callable[[Tensor], Tensor] = torch.zeros_like  # of their (n, width) activations

    def visits(self, batch_size: int) -> list[Visit]:
        return self.part.visits(partial(self.applied, batch_size=batch_size))

    def applied(self, activations: Tensor, batch_size: int) -> Tensor:
        own = self.part.by_component(activations, batch_size)
        places = self.places.to(own.device).unbind(1)
        return own.index_put(places, self.change(own[places]).to(own)).view_as(activations)


def mean_embedding(table: nn.Embedding) -> Tensor:
    """What a blanked token is given: the mean of all that an embedding gives."""
    every_token = torch.arange(len(table.weight), device=table.weight.device)
    sums = [table(own).sum(0, dtype=torch.float32) for own in every_token.split(WIDENED_ROWS)]
    return torch.stack(sums).sum(0) / len(every_token)


def random_numbers(generator: np.random.Generator, pool: np.ndarray, count: int) -> list[int]:
    """A control: so many of these components, or all if there are no more."""
    return generator.choice(pool, min(count, len(pool)), replace=False).tolist()
