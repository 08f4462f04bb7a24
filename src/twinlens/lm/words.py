"""Finding words among tokens: the `positions` argument, and the words of a prompt."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from reprlib import repr as brief
from typing import Any

import pandas as pd
import regex
from transformers import PreTrainedTokenizerBase

from twinlens.arguments import is_many, is_whole, one_each, plain
from twinlens.errors import TwinlensError
from twinlens.lm.tokens import Chat, decode, prompt_text

ALL = "all"
CLOSING = 8  # characters, by which the end of a chat's message is known
# A script without spaces has no words to find, so each of its characters counts as one.
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Thai}]|\w+(?:['’]\w+)?|[^\w\s]")

Wanted = list[int | str]  # token indices, pieces of the text, or ALL


@dataclass(frozen=True)
class Text:
    """Some tokens as text. In a chat, only the messages are the user's own."""

    tokenizer: PreTrainedTokenizerBase
    ids: list[int]
    prompt: str | Chat | None = None
    _starts: dict[int, str] = field(default_factory=dict)  # the text up to each token

    @cached_property
    def text(self) -> str:
        return decode(self.tokenizer, self.ids)

    def occurrences(self, piece: str) -> list[range]:
        """The tokens of each: as whole words if it occurs so, and in the user's text if there."""
        for stretches in (self._users_stretches, [(0, len(self.text))]):
            for pattern in (whole_words(piece), regex.compile(regex.escape(piece))):
                found = [one for own in stretches for one in pattern.finditer(self.text, *own)]
                if found:
                    return [self._tokens_of(*match.span()) for match in found]
        return []

    def words(self) -> list[tuple[str, range]]:
        """The user's words and punctuation, with their tokens. Those that share a token are one."""
        words: list[tuple[int, int, range]] = []
        for stretch in self._users_stretches:
            for match in WORD.finditer(self.text, *stretch):
                start, tokens = match.start(), self._tokens_of(*match.span())
                if words and tokens.start < words[-1][2].stop:
                    start, _, earlier = words.pop()
                    tokens = range(earlier.start, tokens.stop)
                words.append((start, match.end(), tokens))
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        own = [word for word in words if self.ids[word[2].start] not in special]
        return [(self.text[start:stop], tokens) for start, stop, tokens in own]

    @cached_property
    def _users_stretches(self) -> list[tuple[int, int]]:
        if not isinstance(self.prompt, list):
            return [(0, len(self.text))]
        stretches: list[tuple[int, int]] = []
        stop = len(self.text)
        if self.prompt[-1]["role"] != "assistant":  # the template goes on after it
            marked = prompt_text(self.tokenizer, [{"role": "user", "content": "\0"}])
            closing = marked.rpartition("\0")[2].strip()[:CLOSING]
            stop = self.text.rfind(closing) if closing in self.text else stop
        for message in reversed(self.prompt):  # a template may put text of its own first
            content = message["content"].strip()
            if content and (start := self.text.rfind(content, 0, stop)) >= 0:
                stretches.insert(0, (start, start + len(content)))
                stop = start
        return stretches

    def _tokens_of(self, start: int, stop: int) -> range:
        """Those that spell a stretch of characters. A token may hold only part of a character."""

        def spelled(token: int) -> str:
            if token not in self._starts:
                self._starts[token] = decode(self.tokenizer, self.ids[: token + 1])
            return self._starts[token]

        def has_begun(token: int) -> bool:
            return len(spelled(token)) > start and spelled(token).startswith(self.text[:start])

        def has_ended(token: int) -> bool:
            return spelled(token).startswith(self.text[:stop])

        tokens = range(len(self.ids))
        first = bisect_left(tokens, True, key=has_begun)
        return range(first, bisect_left(tokens, True, first, key=has_ended) + 1)


def whole_words(piece: str) -> regex.Pattern:
    """A pattern that finds the piece where it is not part of a longer word."""
    return regex.compile(rf"(?<!\w){regex.escape(piece.strip() or piece)}(?!\w)")


def positions_for_each(positions: Any, count: int) -> list[Wanted] | None:
    """Check the argument. A flat list serves every prompt. A Series or nested list has each's."""
    if positions is None:
        return None
    given = [plain(one) for one in positions] if is_many(positions) else [plain(positions)]
    if not isinstance(positions, pd.Series) and not any(map(is_many, given)):
        return [_wanted(given)] * count
    each = one_each("positions", given, count)
    return [_wanted(list(own) if is_many(own) else [own]) for own in each]


def find_positions(text: Text, wanted: Wanted, item: int, first: int = 0) -> list[int]:
    """Token indices, in order. A piece is at its last occurrence, since others may be examples."""
    length, found = len(text.ids), set[int]()
    for one in wanted:
        if one == ALL:
            found.update(range(first, length))
        elif isinstance(one, str):
            if not (occurrences := text.occurrences(one)):
                raise TwinlensError(
                    f"positions: item {item}'s text, {brief(text.text)}, does not hold {one!r}."
                )
            found.add(occurrences[-1][-1])
        elif -length <= one < length:
            found.add(one % length)
        else:
            raise TwinlensError(f"Prompt {item} has {length} tokens, so no position {one}.")
    return sorted(found)


def _wanted(given: Sequence[Any]) -> Wanted:
    given = [plain(one) for one in given]
    if not given or not all(is_whole(one) or (isinstance(one, str) and one) for one in given):
        raise TwinlensError(
            f"positions must be token indices, a piece of text or {ALL!r}, not {brief(given)}."
        )
    return [one if isinstance(one, str) else int(one) for one in given]
