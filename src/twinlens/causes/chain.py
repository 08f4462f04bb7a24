"""The recursive FFN Lens: from one layer's critical units back to what built their input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from twinlens.arguments import whole_number
from twinlens.errors import TwinlensError
from twinlens.ffn.readings import Erasure, read
from twinlens.ffn.units import (
    FfnState,
    Units,
    along,
    contrasts_of,
    critical_count,
    directions_of,
    layer_contributions,
    next_token_logits,
    targets_of,
)
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.families import Family, family_of
from twinlens.lm.heads import Heads, record_with_heads
from twinlens.lm.passes import Record
from twinlens.lm.planning import Budget, run_queries
from twinlens.lm.prompts import Decoding, ask, queries_of
from twinlens.lm.query import Query
from twinlens.lm.rows import check_top, context_columns, finished
from twinlens.lm.self_check import checked_anatomy
from twinlens.lm.tokens import Speller, speller, text_tokenizer
from twinlens.models.attention import use_eager_attention
from twinlens.models.loading import ModelSource, Placement, opened
from twinlens.tables.inputs import as_inputs


def ffn_chain(
    model: ModelSource,
    prompts: Any,
    layer: int | None = None,
    depth: int = 2,
    *,
    targets: str | int | Iterable[str | int | None] | None = None,
    contrast: str | int | Iterable[str | int | None] | None = None,
    k: int | None = None,
    edges: int = 5,
    top: int = 5,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    allow_pickle: bool = False,
) -> pd.DataFrame:
    """Trace a layer's critical units back to the earlier units and heads that drive them.

    Args:
        layer: Where to start. By default the FFN that adds most to the centred logit.
        depth: How many steps to go back. Each starts from the units that the last one named.
        edges: How many units, and how many heads with their source token, to name at a time.
            The other arguments are those of `ffn_lens`.

    Returns:
        A row for each edge: item, step, layer, kind (unit, head, embedding or bias),
        source_layer, source, source_position, share, value, tokens, units and target.
        The shares of one item, step and layer sum to 1: a row with no source holds all the
        other units or heads.
    """
    inputs = as_inputs(prompts, "prompts", ("targets", "contrast"))
    question = ask(inputs, targets, contrast, None, Decoding())
    layer, depth = whole_number("layer", layer, lowest=0), whole_number("depth", depth)
    k, edges, top = whole_number("k", k), whole_number("edges", edges), whole_number("top", top)

    placement = Placement(device, dtype, revision, allow_pickle)
    with opened(model, _decoder_only, placement) as (network, processor):
        use_eager_attention(network)
        anatomy = checked_anatomy(network)
        check_top(anatomy, top)
        if layer is not None and layer >= len(anatomy.layers):
            raise TwinlensError(f"layer is {layer}, and the last is {len(anatomy.layers) - 1}.")
        count = critical_count(anatomy, k)
        spell = speller(text_tokenizer(processor))

        def trace(queries: list[Query]) -> pd.DataFrame:
            seen, heads = record_with_heads(anatomy, queries[0])
            target = targets_of(queries, next_token_logits(anatomy, seen))
            if int(target) == queries[0].contrast:
                raise TwinlensError(
                    f"Item {queries[0].item}'s contrast is the model's own choice. Give a target."
                )
            final_scale = anatomy.unembedding.norm.scale(seen.final)
            both = directions_of(anatomy.unembedding, final_scale, target, contrasts_of(queries))
            direction = both.centred
            added = [
                layer_contributions(*pair, direction, direction)["contribution"]
                for pair in zip(anatomy.layers, seen.layers, strict=True)
            ]
            start = int(torch.cat(added).argmax()) if layer is None else layer
            tracer = Tracer(anatomy, queries[0], seen, heads, spell, edges, top)
            table = tracer.follow(start, direction, count, depth)
            return table.assign(target=int(target), **context_columns(queries * len(table)))

        queries = queries_of(question, anatomy, processor)
        parts = run_queries(anatomy, queries, trace, "Tracing back", Budget(batch_size=1))
        settings = {"layer": layer, "depth": depth, "k": count, "edges": edges, "top": top}
        return finished(parts, "ffn_chain", question, anatomy, spell, settings)


def _decoder_only(config: Any) -> Family:
    if config.is_encoder_decoder:
        raise TwinlensError(
            f"ffn_chain does not trace through an encoder-decoder such as {config.model_type!r}. "
            "ffn_lens gives the cross-attention's contribution in each layer."
        )
    return family_of(config)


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
