"""Running queries through a model, with the prefix that they share run only once."""

import copy
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from twinlens.lm.anatomy import Anatomy
from twinlens.lm.query import Query, positions_in
from twinlens.lm.tokens import shared_length
from twinlens.models.sites import Site, Visit, visiting

PADDING = -1


class Batch:
    """Queries partway through the model: a KV cache, its attention mask, and the tokens to come.

    Each feed is padded on the left, so every row's newest token is in the last column.
    """

    def __init__(self, anatomy: Anatomy, queries: Sequence[Query]) -> None:
        """Run the shared prefix, which ends before any position that is to be read."""
        self.anatomy = anatomy
        self.cache: Any = DynamicCache(config=anatomy.config) if not anatomy.has_encoder else None
        self.attention_mask = torch.zeros(1, 0, dtype=torch.long, device=anatomy.model.device)
        self._encoder_states = queries[0].encoder_states

        shared = _prefix_length(anatomy, queries)
        if shared:
            assert self.cache is not None  # an encoder-decoder's queries run alone
            self.feed([queries[0].ids[:shared]])
            for layer in self.cache.layers:  # views, so the prefix is held once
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
        return body(input_ids=input_ids, attention_mask=mask, use_cache=True, **options)[0]

    def feed_all_but(self, count: int) -> None:
        """Run the pending tokens, but for each row's last `count`."""
        earlier = [row[:-count] for row in self.pending]
        if any(earlier) and not self.anatomy.runs_alone:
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
        if len(rows) < len(self.attention_mask):
            self.cache.reorder_cache(torch.tensor(rows))
            self.attention_mask = self.attention_mask[rows]


def window_of(anatomy: Anatomy) -> float:
    """The length past which attention slides, or rotary positions are rescaled."""
    names = "sliding_window", "window_size", "original_max_position_embeddings"
    return min(getattr(anatomy.config, name, None) or float("inf") for name in names)


def _prefix_length(anatomy: Anatomy, queries: Sequence[Query]) -> int:
    if len(queries) == 1 or len(queries[0].ids) > window_of(anatomy):
        return 0
    unread = [query.ids[: query.positions[0]] for query in queries]
    return shared_length(min(unread), max(unread))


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
