"""The chain: from an answer back through the units and heads that built it, down to the words.

The residual stream is a sum of writes. So for any direction g that something reads it along,
g·r splits exactly among the embedding, the earlier units, and the heads by the token they attend to.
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
COLUMNS = [
    *("item", "step", "layer", "position", "into", "head", "head_position", "attends_to", "kind"),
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

    with language_model(model, request, _with_attention_weights) as lm:
        anatomy = lm.anatomy
        check_top(anatomy, top)
        if layer is not None and layer >= len(anatomy.layers):
            raise TwinlensError(f"layer is {layer}, and the last is {len(anatomy.layers) - 1}.")
        count = k or edges if layer is None else critical_count(anatomy, k)

        def chains(queries: list[Query]) -> list[pd.DataFrame]:
            return [
                own
                for query in queries
                for own in _chains(lm, query, layer, depth, count, edges, top)
            ]

        tables = [
            own
            for batch in lm.run(queries_of(request, lm), chains, "Tracing back")
            for own in batch
        ]
        table = pd.concat(tables).sort_values("item", kind="stable", ignore_index=True)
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


def _chains(
    lm: LanguageModel,
    query: Query,
    layer: int | None,
    depth: int | None,
    count: int,
    edges: int,
    top: int,
) -> Iterator[pd.DataFrame]:
    """One for each token of the answer."""
    unembedding, seen = lm.anatomy.unembedding, AttentionPass(lm.anatomy, query.ids)
    final = seen.final[query.positions]
    logits = unembedding.logits(unembedding.norm(final))
    targets = settled_targets([query], logits)
    directions = Directions.towards(unembedding, final, targets, logits).along(centre=True)
    answers = position_rows([query], targets, logits, lm.spell).to_dict("records")
    for answer, direction in zip(answers, directions.split(1), strict=True):
        position, chain = answer.pop("position"), Chain(lm, query.ids, seen, edges, top)
        if layer is None:
            start = Reader(len(lm.anatomy.layers), position, direction, {"into": "answer"})
            table = chain.follow([start], 0, depth, count)
        else:
            units = chain.state(layer, position).critical_units(direction, count)
            table = chain.follow([chain.units_reader(layer, position, units)], 1, depth, edges)
        table["token"] = [lm.spell(query.ids[own]) for own in table["position"]]
        answer |= {"prompt_tokens": list(map(lm.spell, query.ids[: position + 1]))}
        del answer["token"]
        yield table.assign(**{name: [own] * len(table) for name, own in answer.items()})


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

    def follow(
        self, readers: list[Reader], step: int, depth: int | None, units: int
    ) -> pd.DataFrame:
        """Each step splits what the last one's readers read, and goes on from the largest sources."""
        rows: list[Edge] = []
        while readers and (depth is None or step <= depth):
            found = [edge for reader in readers for edge in self._edges_into(reader, units)]
            rows += [edge | {"step": step} for edge in found]
            followed = _weightiest(found, "unit", units), _weightiest(found, "head", self.edges)
            for row in rows[-len(found) :]:
                row["followed"] = any(_source_of(row) in own for own in followed)
            readers = [*self._unit_readers(followed[0]), *self._head_readers(followed[1])]
            step, units = step + 1, self.edges

        self._read_units([row for row in rows if "units_read" in row])
        table = pd.DataFrame(rows, columns=COLUMNS)
        whole = table.groupby(["step", "layer"])["value"].transform("sum")
        return table.assign(share=table["value"] / whole.where(whole != 0))

    def units_reader(self, layer: int, position: int, units: Units) -> Reader:
        experts, indices = units.layer.ffn.expert_and_index(units.numbers[0])
        columns = {"into": "units", "units": indices.tolist(), "experts": experts.tolist()}
        # Through the norm's scale g·r would be zero, since the norm undoes any stretching of r.
        return Reader(layer, position, units.gradient(hold_scale=True), columns)

    def _state(self, layer: int, position: int) -> FfnState:
        return FfnState.recorded(self.lm.anatomy.layers[layer], self.seen.at(layer, position))

    def _edges_into(self, reader: Reader, units: int) -> list[Edge]:
        layer, position, direction, columns = reader
        stream, attention_layers = self.seen.final[position], layer
        if columns["into"] != "answer":
            own = self.seen.at(layer, position)
            stream = own["residual" if columns["into"] == "units" else "block_input"]
            attention_layers += not torch.equal(stream, own["block_input"])

        edges = [*self._unit_edges(reader, units), *self._head_edges(reader, attention_layers)]
        embedding = float(along(self.seen.at(0, position)["block_input"], direction))
        word = {"source_position": position, "tokens": [self.lm.spell(self.ids[position])]}
        edges.append({"kind": "embedding", "value": embedding, **word})
        # The self-checks hold units and heads to their layers' writes. So all that is left of the
        # stream is biases, and what the user's hooks have added.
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
            edge = {
                "kind": "unit",
                "source_layer": layer,
                "source": int(index),
                "expert": int(expert),
            }
            edge |= {"number": number, "slope": float(products[layer][0, number])}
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
            edge = {"kind": "head", "source_layer": layer, "source": head, "value": value}
            if attended[layer].has_pattern:
                edge |= {"source_position": source, "tokens": [self.lm.spell(self.ids[source])]}
            yield edge | {"slope": reader.direction}
        if attended:
            yield {"kind": "head", "value": rest}

    def _unit_readers(self, followed: dict[tuple[Any, ...], list[Edge]]) -> Iterator[Reader]:
        """Units at one layer and token read together, each weighted by what it is worth above."""
        slopes: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
        for own in followed.values():
            place = own[0]["source_layer"], own[0]["position"]
            slopes[place][own[0]["number"]] = sum(edge["slope"] for edge in own)
        for (layer, position), by_unit in sorted(slopes.items(), reverse=True):
            state = self.state(layer, position)
            products = torch.zeros_like(state.activity.activations)
            products[0, list(by_unit)] = products.new_tensor(list(by_unit.values()))
            yield self.units_reader(
                layer, position, state.units(torch.tensor([list(by_unit)]), products)
            )

    def _head_readers(self, followed: dict[tuple[Any, ...], list[Edge]]) -> Iterator[Reader]:
        for own in followed.values():
            layer, head, position = own[0]["source_layer"], own[0]["source"], own[0]["position"]
            if (source := own[0].get("source_position")) is not None:
                direction = sum(edge["slope"] for edge in own)
                for into, (at, gradient) in self.seen.routes(
                    layer, head, position, source, direction
                ).items():
                    yield Reader(
                        layer,
                        at,
                        gradient,
                        {
                            "into": into,
                            "head": head,
                            "head_position": position,
                            "attends_to": source,
                        },
                    )

    def _read_units(self, edges: list[Edge]) -> None:
        """Each named unit is read like any critical unit, with g in the place of u."""
        if edges:
            units = [edge["units_read"] for edge in edges]
            [token_ids], _ = read(
                Erasure(weighted=True), self.lm.anatomy.unembedding, units, self.top
            )
            for edge, own in zip(edges, token_ids.tolist(), strict=True):
                edge["tokens"] = list(map(self.lm.spell, own))


def _source_of(edge: Edge) -> tuple[Any, ...]:
    return tuple(
        map(edge.get, ("kind", "source_layer", "source", "expert", "position", "source_position"))
    )


def _weightiest(edges: list[Edge], kind: str, count: int) -> dict[tuple[Any, ...], list[Edge]]:
    """The sources of one kind that give most over all these edges, each with its edges."""
    sources = defaultdict(list)
    for edge in edges:
        if edge["kind"] == kind and "source" in edge:
            sources[_source_of(edge)].append(edge)
    ranked = sorted(sources.items(), key=lambda own: -sum(edge["value"] for edge in own[1]))
    return dict(ranked[:count])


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
