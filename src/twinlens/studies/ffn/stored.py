"""Units rebuilt from what extraction stored and from the weights, with no forward pass."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from twinlens.ffn.units import FfnState, Units, directions_of
from twinlens.lm.anatomy import Anatomy


class StoredItems:
    """Some items' FFNs. `rows` has all layers of each in order, and `answers` at least those items.

    Each method gives one `Units` for each layer, with their push on the centred logit.
    """

    def __init__(self, anatomy: Anatomy, rows: pd.DataFrame, answers: pd.DataFrame) -> None:
        self.items: list[int] = rows["item"].unique().tolist()
        own = answers.set_index("item").loc[self.items]
        final_scale = torch.tensor(own["final_scale"].to_numpy())[:, None]
        targets = torch.tensor(own["target"].to_numpy())
        self._directions = directions_of(anatomy.unembedding, final_scale, targets)
        self._largest = _stacked(rows, "units")
        residuals = _stacked(rows, "residual").unbind(1)
        self._states = list(map(FfnState.from_residual, anatomy.layers, residuals))
        self._products = [state.value_products(self._directions.centred) for state in self._states]

    def critical(self, count: int) -> list[Units]:
        """The paper's: picked on the logit as it is. More than were stored are found anew."""
        if count <= self._largest.shape[-1]:
            return self._units(self._largest[..., :count].unbind(1))
        found = (state.critical_units(self._directions.plain, count) for state in self._states)
        return self._units(units.numbers for units in found)

    def centred(self, count: int) -> list[Units]:
        """Erasure's: picked on the centred logit."""
        pairs = zip(self._states, self._products, strict=True)
        return [state.largest_units(products, count) for state, products in pairs]

    def random(self, count: int, seed: int) -> list[Units]:
        """Drawn for each item by itself, so that batches do not matter."""
        drawn = []
        for row, item in enumerate(self.items):
            generator = np.random.default_rng([seed, item])
            pools = [state.units_in_use(row).numpy() for state in self._states]
            drawn.append([generator.choice(pool, count, replace=False) for pool in pools])
        return self._units(torch.tensor(np.array(drawn)).unbind(1))

    def _units(self, by_layer: Iterable[Tensor]) -> list[Units]:
        return list(map(FfnState.units, self._states, by_layer, self._products))


def _stacked(rows: pd.DataFrame, column: str) -> Tensor:
    """(items, layers, length)."""
    return torch.tensor(np.stack(rows[column].tolist())).unflatten(0, (rows["item"].nunique(), -1))
