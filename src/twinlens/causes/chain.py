"""The chain: from an answer back through the units and heads that built it, down to the words.

The residual stream is a sum of writes. So for any direction g that something reads it along, g·r
splits exactly among the embedding, the earlier units, and the heads by the token they attend to.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Unpack

import pandas as pd
import torch
from torch import Tensor
from transformers import PreTrainedModel

from twinlens.arguments import whole_number
from twinlens.causes.attention import AttentionPass
from twinlens.errors import TwinlensError
from twinlens.ffn.readings import Erasure, read
from twinlens.ffn.units import Directions, FfnState, Units, along, critical_count
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.model import Answers, LanguageModel, Options, Request, language_model
from twinlens.lm.prompts import queries_of
from twinlens.lm.query import Query, settled_targets
from twinlens.lm.rows import check_top, finished, position_rows
from twinlens.lm.self_check import checked_anatomy
from twinlens.models.attention import use_eager_attention
from twinlens.models.model import ModelSource

Edge = dict[str, Any]
Sources = dict[tuple[Any, ...], list[Edge]]  # each with the edges that lead from it
COLUMNS = [
    *("item", "step", "layer", "position", "into"),
    *("head_layer", "head", "head_position", "attends_to", "kind"),
    *("source_layer", "source", "source_position", "expert", "share", "value", "followed"),
    *("tokens", "units", "experts"),
]


def ffn_chain(
    model: ModelSource,
    prompts: Any,
    layer: int | None = None,
    depth: int | None = None,
    *,
    targets: Answers = None,
    contrast: Answers = None,
    k: int | None = None,
    edges: int = 5,
    top: int = 5,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Follow an answer back through the units and heads that drive it, down to the words.

    Args:
        model: A hub id, a folder, or a loaded decoder-only model.
        prompts: As in `ffn_lens`.
        layer: Start from this layer's critical units. By default, from the answer itself.
        depth: How many steps to go back. By default, until only the embeddings are left.
        targets: As in `ffn_lens`.
        contrast: As in `ffn_lens`.
        k: How many units to start from.
        edges: How many units, and how many heads, to name at a time and to follow at each step.
        top: How many tokens to read from each unit.

    Returns:
        A row for each edge. It leads from `kind` (unit, head, embedding or bias), `source_layer`
        and `source`, at a `position`, `into` the answer, a `layer`'s `units`, or a `head`'s value,
        query or key. Its `value` is in logits. The shares of one item, step and layer sum to 1.
    """
    request = Request.checked(prompts, targets, contrast, options)
    layer, k = whole_number("layer", layer, lowest=0), whole_number("k", k)
    depth = None if depth is None else whole_number("depth", depth)
    edges, top = whole_number("edges", edges), whole_number("top", top)

    with language_model(model, _with_attention_weights, **request.loading) as lm:
        anatomy = lm.anatomy
        check_top(anatomy, top)
        if layer is not None and layer >= len(anatomy.layers):
            raise TwinlensError(f"layer is {layer}, and the last is {len(anatomy.layers) - 1}.")
        count = k or edges if layer is None else critical_count(anatomy, k)

        def chains(query: Query) -> Iterator[pd.DataFrame]:
            """One for each token of the answer."""
            chain = Chain(lm, query.ids, AttentionPass(anatomy, query.ids), edges, top)
            for answer, direction in _answers(lm, query, chain.seen.final[query.positions]):
                position = answer.pop("position")
                start = chain.start(position, direction, layer, count)
                table = chain.follow(start, depth, count if layer is None else edges)
                answer["prompt_tokens"] = list(map(lm.spell, query.ids[: position + 1]))
                yield table.assign(**{name: [own] * len(table) for name, own in answer.items()})

        def of_batch(queries: list[Query]) -> pd.DataFrame:
            return pd.concat(table for query in queries for table in chains(query))

        table = pd.concat(lm.run(queries_of(request, lm), of_batch, "Tracing back"))
        table = table.sort_values("item", kind="stable", ignore_index=True)
        table = table if anatomy.has_experts else table.drop(columns=["expert", "experts"])
        settings = {"layer": layer, "depth": depth, "k": count, "edges": edges, "top": top}
        return finished(table, "ffn_chain", request, anatomy.model, settings)


def _with_attention_weights(network: PreTrainedModel) -> Anatomy:
    if network.config.is_encoder_decoder:
        raise TwinlensError(
            "ffn_chain does not trace through an encoder-decoder such as "
            f"{network.config.model_type!r}. `trace` does."
        )
    use_eager_attention(network)
    return checked_anatomy(network)


def _answers(lm: LanguageModel, query: Query, final: Tensor) -> Iterator[tuple[Edge, Tensor]]:
    """For each token of the answer, its columns and its centred direction."""
    unembedding = lm.anatomy.unembedding
    logits = unembedding.logits(unembedding.norm(final))
    targets = settled_targets([query], logits)
    directions = Directions.towards(unembedding, final, targets, logits).along(centre=True)
    rows = position_rows([query], targets, logits, lm.spell).drop(columns="token")
    return zip(rows.to_dict("records"), directions.split(1), strict=True)


class Reader(NamedTuple):
    """Something that reads the stream at one token, along a (1, width) direction."""

    layer: int
    position: int
    direction: Tensor
    columns: Edge


@dataclass
class Chain:
    lm: LanguageModel
    ids: list[int]
    seen: AttentionPass
    edges: int
    top: int

    def __post_init__(self) -> None:
        self.state = cache(self._state)

    def start(self, position: int, direction: Tensor, layer: int | None, count: int) -> Reader:
        """The answer itself, or else a layer's critical units."""
        if layer is None:
            return Reader(len(self.lm.anatomy.layers), position, direction, {"into": "answer"})
        units = self.state(layer, position).critical_units(direction, count)
        return self._units_reader(layer, position, units)

    def follow(self, start: Reader, depth: int | None, units: int) -> pd.DataFrame:
        """Each step splits what its readers read. Their largest sources are the next's readers."""
        rows: list[Edge] = []
        readers, step = [start], int(start.columns["into"] != "answer")
        while readers and (depth is None or step <= depth):
            found = [edge for reader in readers for edge in self._edges_into(reader, units)]
            by_unit, by_head = _followed(found, "unit", units), _followed(found, "head", self.edges)
            followed = by_unit | by_head
            rows += [own | {"step": step, "followed": _source_of(own) in followed} for own in found]
            readers = [*self._unit_readers(by_unit), *self._head_readers(by_head)]
            step, units = step + 1, self.edges
        self._read_units([row for row in rows if "units_read" in row])

        table = pd.DataFrame(rows, columns=COLUMNS)
        whole = table.groupby(["step", "layer"])["value"].transform("sum")
        table["token"] = [self.lm.spell(self.ids[own]) for own in table["position"]]
        return table.assign(share=table["value"] / whole.where(whole != 0))

    def _units_reader(self, layer: int, position: int, units: Units) -> Reader:
        experts, indices = units.layer.ffn.expert_and_index(units.numbers[0])
        columns = {"into": "units", "units": indices.tolist(), "experts": experts.tolist()}
        # Through the norm's scale g·r would be zero, since the norm undoes any stretching of r.
        gradient = units.gradient(hold_scale=True)
        return Reader(layer, position, gradient / units.layer.reach, columns)

    def _state(self, layer: int, position: int) -> FfnState:
        return FfnState.recorded(self.lm.anatomy.layers[layer], self.seen.at(layer, position))

    def _edges_into(self, reader: Reader, units: int) -> list[Edge]:
        layer, position, direction, columns = reader
        stream, attention_layers = self.seen.final[position], layer
        if columns["into"] != "answer":
            own = self.seen.at(layer, position)
            stream = own["residual" if columns["into"] == "units" else "block_input"]
            attention_layers += not torch.equal(stream, own["block_input"])
            stream = stream * self.lm.anatomy.layers[layer].reach

        edges = [*self._unit_edges(reader, units), *self._head_edges(reader, attention_layers)]
        embedded = self.seen.at(0, position)["block_input"] * self.lm.anatomy.layers[0].reach
        embedding = float(along(embedded, direction))
        word = {"source_position": position, "tokens": [self.lm.spell(self.ids[position])]}
        edges.append({"kind": "embedding", "value": embedding, **word})
        # The self-checks hold units and heads to their layers' writes. So all that is left of the
        # stream is biases, any embeddings for each layer, and what the user's hooks have added.
        left = float(along(stream, direction)) - sum(edge["value"] for edge in edges)
        edges.append({"kind": "bias", "value": left})
        common = {"layer": layer, "position": position, "tokens": [], "units": [], "experts": []}
        return [common | columns | edge for edge in edges]

    def _unit_edges(self, reader: Reader, count: int) -> Iterator[Edge]:
        states = [self.state(layer, reader.position) for layer in range(reader.layer)]
        products = [state.value_products(reader.direction) for state in states]
        values = [
            (state.activity.activations * own)[0].cpu()
            for state, own in zip(states, products, strict=True)
        ]
        largest, rest = _largest(values, count)
        for layer, number, value in largest:
            unit = states[layer].units(torch.tensor([[number]]), products[layer])
            expert, index = unit.layer.ffn.expert_and_index(unit.numbers)
            edge: Edge = {"kind": "unit", "source_layer": layer, "source": int(index)}
            edge |= {"expert": int(expert), "number": number}
            edge |= {"slope": float(products[layer][0, number])}
            yield edge | {"value": value, "units_read": unit}
        if states:
            yield {"kind": "unit", "value": rest}

    def _head_edges(self, reader: Reader, layers: int) -> Iterator[Edge]:
        attended = [
            self.seen.attended(layer, reader.position, reader.direction) for layer in range(layers)
        ]
        largest, rest = _largest([own.values.flatten() for own in attended], self.edges)
        for layer, place, value in largest:
            head, source = divmod(place, attended[layer].values.shape[1])
            edge: Edge = {"kind": "head", "source_layer": layer, "source": head, "value": value}
            if attended[layer].has_pattern:
                edge |= {"source_position": source, "tokens": [self.lm.spell(self.ids[source])]}
            yield edge | {"slope": reader.direction}
        if attended:
            yield {"kind": "head", "value": rest}

    def _unit_readers(self, followed: Sources) -> Iterator[Reader]:
        """Units at one layer and token read together, each weighted by what it is worth above."""
        slopes: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
        for own in followed.values():
            place = own[0]["source_layer"], own[0]["position"]
            slopes[place][own[0]["number"]] = sum(edge["slope"] for edge in own)
        for (layer, position), by_unit in sorted(slopes.items(), reverse=True):
            state = self.state(layer, position)
            products = torch.zeros_like(state.activity.activations)
            products[0, list(by_unit)] = products.new_tensor(list(by_unit.values()))
            units = state.units(torch.tensor([list(by_unit)]), products)
            yield self._units_reader(layer, position, units)

    def _head_readers(self, followed: Sources) -> Iterator[Reader]:
        for (_, layer, head, _, position, source), own in followed.items():
            direction = torch.stack([edge["slope"].cpu() for edge in own]).sum(0)
            columns = {"head_layer": layer, "head": head}
            columns |= {"head_position": position, "attends_to": source}
            for into, route in self.seen.routes(layer, head, position, source, direction).items():
                gradient = route.gradient / self.lm.anatomy.layers[route.layer].reach
                yield Reader(route.layer, route.position, gradient, columns | {"into": into})

    def _read_units(self, edges: list[Edge]) -> None:
        """Each named unit is read like any critical unit, with g in the place of u."""
        if edges:
            units = [edge["units_read"] for edge in edges]
            unembedding = self.lm.anatomy.unembedding
            [token_ids], _ = read(Erasure(weighted=True), unembedding, units, self.top)
            for edge, own in zip(edges, token_ids.tolist(), strict=True):
                edge["tokens"] = list(map(self.lm.spell, own))


def _source_of(edge: Edge) -> tuple[Any, ...]:
    names = "kind", "source_layer", "source", "expert", "position", "source_position"
    return tuple(map(edge.get, names))


def _followed(edges: list[Edge], kind: str, count: int) -> Sources:
    """The sources of one kind that give most over these edges. The prompt's tokens take turns.

    A head that attends to the first token is at rest, and adds the same to any prompt.
    """
    sources: Sources = defaultdict(list)
    for edge in edges:
        is_moving = kind == "unit" or edge.get("source_position")
        if edge["kind"] == kind and "source" in edge and is_moving:
            sources[_source_of(edge)].append(edge)
    ranked = sorted(sources, key=lambda source: -sum(edge["value"] for edge in sources[source]))
    tokens = [source[-1] or source[-2] for source in ranked]
    turns = {source: tokens[:place].count(tokens[place]) for place, source in enumerate(ranked)}
    return {source: sources[source] for source in sorted(ranked, key=turns.__getitem__)[:count]}


def _largest(by_layer: list[Tensor], count: int) -> tuple[list[tuple[int, int, float]], float]:
    """The layer, index and size of the largest values, and the sum of all the others."""
    candidates = []
    for layer, values in enumerate(by_layer):
        sizes, indices = values.topk(min(count, len(values)))
        pairs = zip(indices.tolist(), sizes.tolist(), strict=True)
        candidates += [(layer, index, size) for index, size in pairs if size > 0]
    largest = sorted(candidates, key=lambda candidate: -candidate[2])[:count]
    total = sum(float(values.double().sum()) for values in by_layer)
    return largest, total - sum(size for _, _, size in largest)
