"""Running a piece of work on every query, in planned batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from twinlens.io.arguments import positive_number, whole_number
from twinlens.lenses.ffn.checks import check
from twinlens.lenses.ffn.parts.anatomy import Anatomy
from twinlens.lenses.ffn.planning import batch_size_for, check_lengths, group_queries
from twinlens.lenses.ffn.prompts.query import Query
from twinlens.models.batching import in_batches

Result = TypeVar("Result")
ENCODED_AT_ONCE = 64  # each of an encoder-decoder's queries holds its encoder's states


@dataclass(frozen=True)
class Budget:
    """Queries at a time, or else as many as fit in `memory_gb`."""

    batch_size: int | None = None
    memory_gb: float | None = None

    @classmethod
    def checked(cls, batch_size: int | None, memory_gb: float | None) -> "Budget":
        return cls(whole_number("batch_size", batch_size), positive_number("memory_gb", memory_gb))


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
                check(anatomy, batch, anatomy.model)
            return work(batch)

        if anatomy.runs_alone:
            yield from in_batches(run, [range(len(planned))], 1, label)
            continue
        size = budget.batch_size or batch_size_for(anatomy, planned, new_tokens, budget.memory_gb)
        yield from in_batches(run, group_queries(anatomy, planned, new_tokens), size, label)
