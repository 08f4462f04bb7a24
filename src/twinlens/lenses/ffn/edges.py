"""The chain's arithmetic. r is a sum of writes, so g·r splits exactly among their sources."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from twinlens.lenses.ffn.contributions import along
from twinlens.lenses.ffn.heads import Heads
from twinlens.lenses.ffn.parts.anatomy import Anatomy
from twinlens.lenses.ffn.prompts.query import Query
from twinlens.lenses.ffn.prompts.tokens import Speller
from twinlens.lenses.ffn.reading import Erasure, read
from twinlens.lenses.ffn.recording import Record
from twinlens.lenses.ffn.units import FfnState, Units

Edge = dict[str, Any]
Receivers = dict[int, dict[int, float]]  # by layer and unit: ⟨v_m, g⟩, summed over who named it
SOURCE_COLUMNS = ["source_layer", "source", "source_position", "expert"]
COLUMNS = ["item", "step", "layer", "kind", *SOURCE_COLUMNS, "share", "value", "tokens", "units"]


@dataclass(frozen=True)
class Tracer:
    """One prompt's pass, and the edges that lead into units at its last token."""

    anatomy: Anatomy
    query: Query
    seen: Record
    heads: list[Heads]
    spell: Speller
    edges: int
    top: int

    def follow(self, layer: int, direction: Tensor, k: int, depth: int) -> pd.DataFrame:
        """Start from a layer's k critical units along a direction, and go back `depth` steps."""
        receivers = {layer: self._states[layer].critical_units(direction, k)}
        rows = []
        for step in range(1, depth + 1):
            named: Receivers = defaultdict(lambda: defaultdict(float))
            for index, units in sorted(receivers.items(), reverse=True):
                experts, indices = units.layer.ffn.expert_and_index(units.numbers[0])
                common: Edge = {"item": self.query.item, "step": step, "layer": index}
                common |= {"units": indices.tolist(), "experts": experts.tolist()}
                rows += [common | edge for edge in self._edges_into(index, units, named)]
            receivers = {index: self._units(index, products) for index, products in named.items()}
        table = pd.DataFrame(rows, columns=[*COLUMNS, "experts"])
        table = table.astype(dict.fromkeys(SOURCE_COLUMNS, "Int64"))
        return table if self.anatomy.has_experts else table.drop(columns=["expert", "experts"])

    @cached_property
    def _states(self) -> list[FfnState]:
        pairs = zip(self.anatomy.layers, self.seen.layers, strict=True)
        return [FfnState.recorded(layer, own) for layer, own in pairs]

    def _edges_into(self, layer: int, units: Units, named: Receivers) -> list[Edge]:
        # Through the norm's scale g·r would be zero, since the norm undoes any stretching of r.
        gradient = units.gradient(hold_scale=True)
        own = self.seen.layers[layer]
        attends_first = not torch.equal(own["residual"], own["block_input"])
        attention_layers = layer + 1 if attends_first else layer

        from_units = list(self._unit_edges(layer, gradient, named))
        from_heads = list(self._head_edges(attention_layers, gradient))
        embedding = float(along(self.seen.layers[0]["block_input"], gradient))
        from_embedding = {"kind": "embedding", "source_position": len(self.query.ids) - 1}
        from_embedding |= {"value": embedding, "tokens": [self.spell(self.query.ids[-1])]}
        edges = [*from_units, *from_heads, from_embedding]

        # The self-checks hold units and heads to their layers' writes. So all that is left of r is
        # biases, and what the user's hooks have added.
        whole = float(along(units.residual, gradient))
        left = whole - sum(edge["value"] for edge in edges)
        edges.append({"kind": "bias", "value": left, "tokens": []})
        return [edge | {"share": edge["value"] / whole if whole else None} for edge in edges]

    def _unit_edges(self, layers: int, gradient: Tensor, named: Receivers) -> Iterator[Edge]:
        """The largest earlier units, each read by erasure with g in the place of u."""
        if not layers:
            return
        states = self._states[:layers]
        products = [state.value_products(gradient) for state in states]
        values = [
            (state.activity.activations * own)[0].cpu()
            for state, own in zip(states, products, strict=True)
        ]
        largest, rest = _largest(values, self.edges)
        for layer, number, value in largest:
            unit = states[layer].units(torch.tensor([[number]]), products[layer])
            token_ids, _ = read(Erasure(), self.anatomy.unembedding, [unit], self.top)
            expert, index = unit.layer.ffn.expert_and_index(unit.numbers)
            named[layer][number] += float(products[layer][0, number])
            source = {"source_layer": layer, "source": int(index), "expert": int(expert)}
            tokens = list(map(self.spell, token_ids.flatten().tolist()))
            yield {"kind": "unit", **source, "value": value, "tokens": tokens}
        yield {"kind": "unit", "value": rest, "tokens": []}

    def _head_edges(self, layers: int, gradient: Tensor) -> Iterator[Edge]:
        if not layers:
            return
        values = [heads.contributions(gradient).flatten().cpu() for heads in self.heads[:layers]]
        largest, rest = _largest(values, self.edges)
        for layer, place, value in largest:
            head, position = divmod(place, len(self.query.ids))
            source = {"source_layer": layer, "source": head, "source_position": position}
            tokens = [self.spell(self.query.ids[position])]
            yield {"kind": "head", **source, "value": value, "tokens": tokens}
        yield {"kind": "head", "value": rest, "tokens": []}

    def _units(self, layer: int, products: dict[int, float]) -> Units:
        state = self._states[layer]
        every_product = torch.zeros_like(state.activity.activations)
        every_product[0, list(products)] = every_product.new_tensor(list(products.values()))
        return state.units(torch.tensor([list(products)]), every_product)


def _largest(by_layer: list[Tensor], count: int) -> tuple[list[tuple[int, int, float]], float]:
    """The layer, index and size of the largest positive values, and the sum of all the others."""
    candidates = []
    for layer, values in enumerate(by_layer):
        sizes, indices = values.topk(min(count, len(values)))
        pairs = zip(indices.tolist(), sizes.tolist(), strict=True)
        candidates += [(layer, index, size) for index, size in pairs if size > 0]
    largest = sorted(candidates, key=lambda candidate: -candidate[2])[:count]
    total = sum(float(values.double().sum()) for values in by_layer)
    return largest, total - sum(size for _, _, size in largest)
