"""One forward pass, with the activations at the positions that are read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from twinlens.lenses.ffn.batch import Batch
from twinlens.lenses.ffn.prompts.query import Query, positions_in
from twinlens.models.sites import Site, Visit, visiting

Seen = dict[str, Tensor]  # by the site's name, each (positions, width)


@dataclass(frozen=True)
class Record:
    layers: list[Seen]
    final: Tensor  # the residual stream after the last layer
    normed: Tensor  # and after the final norm

    @property
    def block_outputs(self) -> list[Tensor]:
        """The residual stream after each layer, with whatever the user's hooks did to it."""
        return [*(seen["block_input"] for seen in self.layers[1:]), self.final]


def record(
    batch: Batch,
    queries: Sequence[Query],
    sites: Sequence[dict[str, Site]] | None = None,
    interventions: Iterable[Visit] = (),
    **options: Any,
) -> Record:
    """Run the batch's pending tokens. `sites` has each layer's, by default its own."""
    anatomy, positions = batch.anatomy, positions_in(queries)
    sites = sites or [layer.sites for layer in anatomy.layers]
    layers: list[Seen] = [{} for _ in sites]
    end: Seen = {}
    visits = list(interventions)
    for own, seen in zip(sites, layers, strict=True):
        visits += positions.recorders(own, seen)
    visits += positions.recorders({"final": Site(anatomy.unembedding.norm.module, "input")}, end)
    with visiting(visits):
        normed = batch.feed(batch.pending, **options)
    return Record(layers, end["final"], positions.read(normed))
