"""Which queries run together, and how many at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

from twinlens.errors import TwinlensError
from twinlens.limits import PROMPT_TOKENS
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.passes import window_of
from twinlens.lm.query import Query
from twinlens.lm.self_check import check
from twinlens.lm.tokens import shared_length
from twinlens.models.batching import fitting_batch_size, in_batches

PASS_COST = 64  # reading all the weights once more costs about as much as this many tokens

Stretch = tuple[int, int]  # a start and a stop in the sorted prefixes


def check_lengths(anatomy: Anatomy, queries: Sequence[Query], new_tokens: int) -> None:
    """Refuse a prompt that, with the tokens to be written after it, is past the model's limit."""
    longest = max(queries, key=lambda query: len(query.ids))
    limit = getattr(anatomy.config, "max_position_embeddings", None) or PROMPT_TOKENS
    if not anatomy.has_encoder and len(longest.ids) + new_tokens > limit:
        raise TwinlensError(
            f"Prompt {longest.item} has {len(longest.ids)} tokens, and this model takes "
            f"at most {limit - new_tokens}."
        )


def group_queries(anatomy: Anatomy, queries: Sequence[Query], new_tokens: int) -> list[list[int]]:
    """Indices of the queries that are worth running together, longest first."""
    unread = [query.ids[: query.start] for query in queries]
    within_window: list[int] = []
    by_length: dict[int, list[int]] = {}  # padding would take up room in a sliding window
    for index in sorted(range(len(queries)), key=unread.__getitem__):
        length = len(queries[index].ids)
        fits = length + new_tokens <= window_of(anatomy)
        (within_window if fits else by_length.setdefault(length, [])).append(index)
    spans = _worth_sharing([unread[index] for index in within_window]) if within_window else []
    groups = [within_window[start:stop] for start, stop in spans]
    groups = [sorted(group, key=lambda index: -len(queries[index].ids)) for group in groups]
    runs = [run for group in groups for run in _of_like_length(group, queries)]
    return [*runs, *by_length.values()]


def _of_like_length(group: list[int], queries: Sequence[Query]) -> list[list[int]]:
    """Cut a group, longest first, where padding the rest would cost more than their own pass."""
    lengths = [len(queries[index].ids) for index in group]
    ids = [queries[index].ids for index in group]
    cost = PASS_COST + shared_length(min(ids), max(ids))
    runs: list[list[int]] = [[]]
    longest = lengths[0]
    for place, (index, length) in enumerate(zip(group, lengths, strict=True)):
        if (longest - length) * (len(group) - place) > 2 * cost and length < 0.8 * longest:
            runs.append([])
            longest = length
        runs[-1].append(index)
    return runs


def batch_size_for(
    anatomy: Anatomy, queries: Sequence[Query], new_tokens: int, memory_gb: float | None
) -> int:
    """How many of the largest query fit in the budget."""
    config, depth, width = anatomy.config, len(anatomy.layers), anatomy.width
    tokens = max(len(query.ids) for query in queries) + new_tokens
    positions = max(len(query.positions) for query in queries)
    units = max(layer.ffn.units for layer in anatomy.layers)
    heads = anatomy.most_heads
    key_heads = vars(config).get("num_key_value_heads") or heads

    cache_per_token = 2 * depth * width * key_heads // heads
    work_per_token = 4 * anatomy.active_units + heads * tokens
    record_per_position = depth * (anatomy.active_units + 8 * width)
    work_per_position = 4 * (anatomy.unembedding.vocabulary + units)
    floats = tokens * (cache_per_token + work_per_token)
    floats += positions * (record_per_position + work_per_position)
    return fitting_batch_size(4 * floats, anatomy.model, memory_gb)


def _worth_sharing(prefixes: list[list[int]]) -> list[Stretch]:
    """Cut sorted prefixes wherever that saves work. They form a tree, which is judged leaves up."""
    with_next = np.array([shared_length(*pair) for pair in pairwise(prefixes)])
    root = (0, len(prefixes))
    branches: dict[Stretch, list[Stretch]] = {}
    waiting = [root]
    while waiting:
        start, stop = span = waiting.pop()
        if stop - start > 1:
            own = with_next[start : stop - 1]
            cuts = start + 1 + np.flatnonzero(own == own.min())
            branches[span] = list(pairwise([start, *cuts.tolist(), stop]))
            waiting += branches[span]

    saved: dict[Stretch, int] = {}  # in tokens; a lone prefix only pays for its pass
    for (start, stop), own_branches in reversed(list(branches.items())):
        together = (stop - start - 1) * int(with_next[start : stop - 1].min()) - PASS_COST
        apart = sum(saved.get(branch, -PASS_COST) for branch in own_branches)
        saved[start, stop] = max(together, apart)
        if together >= apart:
            del branches[start, stop]

    kept, waiting = [], [root]
    while waiting:
        span = waiting.pop()
        waiting += branches.get(span, [])
        kept += [] if span in branches else [span]
    return sorted(kept)


Result = TypeVar("Result")
ENCODED_AT_ONCE = 64  # each of an encoder-decoder's queries holds its encoder's states


@dataclass(frozen=True)
class Budget:
    """Queries at a time, or else as many as fit in `memory_gb`."""

    batch_size: int | None = None
    memory_gb: float | None = None


def run_queries(
    anatomy: Anatomy,
    queries: Iterable[Query],
    work: Callable[[list[Query]], Result],
    label: str,
    budget: Budget,
    new_tokens: int = 0,
) -> Iterator[Result]:
    """`work`'s result for each batch, in no set order. It may write `new_tokens` more."""
    queries = iter(queries)
    while planned := list(islice(queries, ENCODED_AT_ONCE if anatomy.has_encoder else None)):
        check_lengths(anatomy, planned, new_tokens)

        def run(indices: list[int], planned: list[Query] = planned) -> Result:
            batch = [planned[index] for index in indices]
            if anatomy.is_hooked:
                check(anatomy, batch)
            return work(batch)

        if anatomy.runs_alone:
            yield from in_batches(run, [range(len(planned))], 1, label)
            continue
        groups = group_queries(anatomy, planned, new_tokens)
        batches: list[list[int]] = []
        for group in groups:
            own = [planned[index] for index in group]
            size = budget.batch_size or batch_size_for(anatomy, own, new_tokens, budget.memory_gb)
            batches += map(list, np.array_split(group, math.ceil(len(group) / size)))
        yield from in_batches(run, batches, max(map(len, batches)), label)
