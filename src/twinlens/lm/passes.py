"""Passes through a model: in batches that share a prefix, recorded, edited, or writing on."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import BaseModelOutput

from twinlens.lm.anatomy import Anatomy, Seen
from twinlens.lm.query import Query, positions_in
from twinlens.lm.tokens import shared_length
from twinlens.models.checks import require_finite
from twinlens.models.sites import Site, Visit, visiting

PADDING = -1
LENGTHS_THAT_MATTER = (
    *("sliding_window", "window_size", "attention_chunk_size", "floor_scale", "index_topk"),
    *("keep_window_size", "original_max_position_embeddings"),
)


class Batch:
    """Queries partway through the model: a KV cache, its attention mask, and the tokens to come.

    Each feed is padded on the left, so every row's newest token is in the last column.
    """

    def __init__(self, anatomy: Anatomy, queries: Sequence[Query]) -> None:
        """Run the shared prefix, which ends before any position that is to be read."""
        self.anatomy = anatomy
        self.cache: Cache | None = None  # the model makes its own kind
        self.attention_mask = torch.zeros(1, 0, dtype=torch.long, device=anatomy.model.device)
        self._encoder_states = queries[0].encoder_states

        shared = _prefix_length(anatomy, queries)
        if shared:
            self.feed([queries[0].ids[:shared]])
            for layer in self._cache_layers():  # views, so the prefix is held once
                layer.keys = layer.keys.expand(len(queries), -1, -1, -1)
                layer.values = layer.values.expand(len(queries), -1, -1, -1)
        self.attention_mask = self.attention_mask.expand(len(queries), shared)
        self.pending = [query.ids[shared:] for query in queries]

    def feed(self, rows: list[list[int]], **options: Any) -> Tensor:
        """(items, tokens, width): the final norm's output for these further tokens."""
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        padded = pad_sequence(tensors, True, PADDING, padding_side="left")
        padded = padded.to(self.attention_mask.device)
        input_ids = padded.clamp_min(0)
        body = self.anatomy.body
        if self._encoder_states is not None:
            states = self._encoder_states[None]
            return body(input_ids=input_ids, encoder_hidden_states=states, use_cache=False)[0]

        self.attention_mask = torch.cat([self.attention_mask, (padded != PADDING).long()], 1)
        accepted = inspect.signature(type(body).forward).parameters
        options["cache" if "cache" in accepted else "past_key_values"] = self.cache
        if "position_ids" in accepted:
            position_ids = (self.attention_mask.cumsum(1) - 1).clamp_min(0)
            options["position_ids"] = position_ids[:, -padded.shape[1] :]
        mask = self.attention_mask
        output = body(input_ids=input_ids, attention_mask=mask, use_cache=True, **options)
        self.cache = next((own for own in output.values() if isinstance(own, Cache)), None)
        return output[0]

    def feed_all_but(self, count: int) -> None:
        """Run the pending tokens, but for each row's last `count`."""
        earlier = [row[:-count] for row in self.pending]
        length = self.attention_mask.shape[1] + max(map(len, self.pending))
        if any(earlier) and length <= window_of(self.anatomy) and not self.anatomy.runs_alone:
            self.feed(earlier)
            self.pending = [row[-count:] for row in self.pending]

    def fork(self) -> "Batch":
        """A batch that goes on by itself. Caches grow by replacement, so tensors can be shared."""
        fork = copy.copy(self)
        if self.cache is not None:
            fork.cache = copy.copy(self.cache)
            fork.cache.layers = [copy.copy(layer) for layer in self.cache.layers]
        return fork

    def keep(self, rows: list[int]) -> None:
        """Drop the other rows."""
        if self.cache is not None and len(rows) < len(self.attention_mask):
            self.cache.reorder_cache(torch.tensor(rows))
            self.attention_mask = self.attention_mask[rows]

    def _cache_layers(self) -> list[Any]:
        """A layer that borrows another's keys has none."""
        assert self.cache is not None
        return [layer for layer in self.cache.layers if layer.is_initialized]


def window_of(anatomy: Anatomy) -> float:
    """The length past which attention slides or thins out, or rotary positions are rescaled."""
    rotary = getattr(anatomy.config, "rope_parameters", None) or {}
    kinds = [own for own in (rotary, *rotary.values()) if isinstance(own, dict)]  # by layer type
    switches = [own.get("original_max_position_embeddings") for own in kinds]
    lengths = [getattr(anatomy.config, name, None) for name in LENGTHS_THAT_MATTER]
    return min(length or float("inf") for length in lengths + switches)


def _prefix_length(anatomy: Anatomy, queries: Sequence[Query]) -> int:
    if len(queries) == 1 or len(queries[0].ids) > window_of(anatomy):
        return 0
    unread = [query.ids[: query.start] for query in queries]
    return shared_length(min(unread), max(unread))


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


def next_token_logits(anatomy: Anatomy, seen: Record) -> Tensor:
    """(positions, vocabulary), before any soft cap."""
    logits = anatomy.unembedding.logits(seen.normed)
    require_finite(logits, anatomy.model)
    return logits


class Trials:
    """The same queries under many edits. All that comes before their positions runs only once."""

    def __init__(self, anatomy: Anatomy, queries: Sequence[Query]) -> None:
        self.anatomy, self.queries = anatomy, queries
        self.positions = positions_in(queries)
        self._batch = Batch(anatomy, queries)
        self._batch.feed_all_but(max(len(query.ids) - query.start for query in queries))

    @cached_property
    def record(self) -> Record:
        """The pass with no edit."""
        return self.record_with(())

    def record_with(self, visits: Iterable[Visit]) -> Record:
        return record(self._batch.fork(), self.queries, interventions=visits)

    def logits(self, visits: Iterable[Visit] = ()) -> Tensor:
        """(positions, vocabulary), before any soft cap."""
        batch = self._batch.fork()
        with visiting(visits):
            normed = batch.feed(batch.pending)
        return self.anatomy.unembedding.logits(self.positions.read(normed)).cpu()


def own_logits(network: PreTrainedModel, query: Query) -> Tensor:
    """(positions, vocabulary), from the model as its user would call it."""
    ids = torch.tensor([query.ids], device=network.device)
    if query.encoder_states is None:
        output = network(input_ids=ids, use_cache=False)
    else:
        encoded = BaseModelOutput(query.encoder_states[None])
        output = network(encoder_outputs=encoded, decoder_input_ids=ids, use_cache=False)
    return output.logits[0, query.positions].float()


def end_tokens(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    ends = network.generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}


def write_greedily(
    batch: Batch,
    tokenizer: PreTrainedTokenizerBase,
    first: list[int],
    limit: int,
    is_whole: Callable[[list[int]], bool] = lambda _: False,
) -> list[list[int]]:
    """Each row's tokens, from its `first` to an end token, or until they make a whole answer."""
    ends = end_tokens(batch.anatomy.model, tokenizer)
    written = [[token] for token in first]
    in_batch = written
    for _ in range(limit - 1):
        going_on = [
            row for row, own in enumerate(in_batch) if not (own[-1] in ends or is_whole(own))
        ]
        if not going_on:
            break
        batch.keep(going_on)
        in_batch = [in_batch[row] for row in going_on]
        normed = batch.feed([own[-1:] for own in in_batch])[:, -1]
        tokens = batch.anatomy.unembedding.logits(normed).argmax(1).tolist()
        for own, token in zip(in_batch, tokens, strict=True):
            own.append(token)
    return written
