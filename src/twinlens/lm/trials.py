"""Running the same prompts again and again, each time with another intervention."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from twinlens.ffn.units import FfnState
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.passes import Batch, Record, record
from twinlens.lm.query import Query, positions_in
from twinlens.models.sites import Visit, visiting

Ablated = Mapping[tuple[int, int], Sequence[int]]  # one prompt's units, by layer and position
LAST = -1  # of the query's positions


class Trials:
    """All that comes before the queries' positions runs once, so a trial costs only the rest."""

    def __init__(self, anatomy: Anatomy, queries: Sequence[Query]) -> None:
        self.anatomy, self.queries = anatomy, queries
        self.positions = positions_in(queries)
        self._batch = Batch(anatomy, queries)
        self._batch.feed_all_but(-int(self.positions.offsets.min()))

    @cached_property
    def record(self) -> Record:
        """The pass with no intervention."""
        return self.record_with(())

    def record_with(self, interventions: Iterable[Visit]) -> Record:
        return record(self._batch.fork(), self.queries, interventions=interventions)

    def logits(self, interventions: Iterable[Visit] = ()) -> Tensor:
        """(items, vocabulary): those that follow each prompt's last token, before any soft cap."""
        batch = self._batch.fork()
        with visiting(interventions):
            normed = batch.feed(batch.pending)[:, -1]
        return self.anatomy.unembedding.logits(normed).cpu()

    def zeroing(self, ablated: Sequence[Ablated]) -> list[Visit]:
        """The intervention that zeroes each prompt's own units."""
        masks: dict[int, Tensor] = {}
        rows = len(self.positions.items)
        for item, units in enumerate(ablated):
            for (layer, position), numbers in units.items():
                if layer not in masks:
                    width = self.anatomy.layers[layer].ffn.units
                    masks[layer] = torch.zeros(rows, width, dtype=torch.bool)
                masks[layer][self.row_of(item, position), list(numbers)] = True
        ffns = {layer: self.anatomy.layers[layer].ffn for layer in masks}
        return [
            visit
            for layer, mask in masks.items()
            for visit in ffns[layer].zeroing(self.positions, mask)
        ]

    def units_in_use(self, layer: int, row: int) -> np.ndarray:
        """What a random control draws from, at one of the positions that are read."""
        own = self.anatomy.layers[layer]
        if not self.anatomy.has_experts:
            return np.arange(own.ffn.units)
        seen = {name: values[row : row + 1] for name, values in self.record.layers[layer].items()}
        return FfnState.recorded(own, seen).units_in_use(0).numpy()

    def row_of(self, item: int, position: int) -> int:
        """Where a position of the batch's `item`-th query is among all that are read."""
        own = self.queries[item].positions
        first = int(torch.searchsorted(self.positions.items, item))
        return first + (len(own) - 1 if position == LAST else own.index(position))
