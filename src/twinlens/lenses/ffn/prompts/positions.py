"""Which tokens of a prompt are read."""

from bisect import bisect_left
from reprlib import repr as brief
from typing import Any

from twinlens.errors import TwinlensError
from twinlens.io.arguments import is_many, is_whole, one_each, plain
from twinlens.lenses.ffn.prompts.tokens import decode

ALL = "all"

Wanted = list[int | str]  # token indices, substrings or ALL


def positions_for_each(positions: Any, count: int) -> list[Wanted] | None:
    """Check the argument. A list of indices serves every prompt; any other is one for each."""
    if positions is None:
        return None
    given = [plain(one) for one in positions] if is_many(positions) else [plain(positions)]
    is_flat = not any(map(is_many, given))
    if all(map(is_whole, given)) or (is_flat and (count == 1 or not is_many(positions))):
        return [_wanted(given)] * count
    each = one_each("positions", given, count)
    return [_wanted(list(own) if is_many(own) else [own]) for own in each]


def find_positions(
    tokenizer: Any, ids: list[int], wanted: Wanted, item: int, first: int = 0
) -> list[int]:
    """Indices into `ids`, in order. ALL starts at `first`."""
    found: set[int] = set()
    for one in wanted:
        if one == ALL:
            found.update(range(first, len(ids)))
        elif isinstance(one, str):
            found.add(_last_token_of(one, tokenizer, ids, item))
        elif -len(ids) <= one < len(ids):
            found.add(one % len(ids))
        else:
            raise TwinlensError(f"Prompt {item} has {len(ids)} tokens, so no position {one}.")
    return sorted(found)


def _wanted(given: list[Any]) -> Wanted:
    given = [plain(one) for one in given]
    if not given or not all(is_whole(one) or (isinstance(one, str) and one) for one in given):
        raise TwinlensError(
            f"positions must be token indices, a substring or {ALL!r}, not {brief(given)}."
        )
    return [one if isinstance(one, str) else int(one) for one in given]


def _last_token_of(text: str, tokenizer: Any, ids: list[int], item: int) -> int:
    """The token that completes the text's last occurrence: earlier ones are often examples."""

    def occurrences(index: int) -> int:
        return decode(tokenizer, ids[: index + 1]).count(text)

    if not (total := occurrences(len(ids) - 1)):
        whole = brief(decode(tokenizer, ids))
        raise TwinlensError(f"positions: item {item}'s text, {whole}, does not hold {text!r}.")
    return bisect_left(range(len(ids)), total, key=occurrences)
