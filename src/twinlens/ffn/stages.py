"""Which stage a layer is in, judged by the tokens read from it (appendix A of the FFN paper)."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property

import pandas as pd
import regex

from twinlens.ffn.names import LATENT, OTHER, SELF_EMPHASIS, SEMANTIC
from twinlens.text.folding import HAN, plain, strip_latin_accents
from twinlens.text.inflection import lemma

PARTIAL_BYTE = regex.compile(r"\\x[89a-f][0-9a-f]")


class Lexicon:
    """English words, their senses, and their translations in the lexicon's languages."""

    def __init__(self, entries: pd.DataFrame) -> None:
        self._entries = entries
        english = entries["language"] == "en"

        def index(relation: str, rows: pd.Series | bool = True) -> dict[str, list[str]]:
            chosen = entries[(entries["relation"] == relation) & rows]
            return _grouped(chosen["word"].tolist(), chosen["other"].tolist())

        self._senses, self._foreign_senses = index("sense", english), index("sense", ~english)
        self._to_english, self._antonyms = index("translation"), index("antonym")
        self._irregular = index("form")
        self.meanings = cache(self._meanings)
        self._own_senses = cache(self._english_senses)

    def without(self, language: str) -> "Lexicon":
        kept = (self._entries["language"] != language) | (language == "en")
        return Lexicon(self._entries[kept])

    def means(self, token: str, source: str) -> bool:
        """Whether a token is the source word, a form or synonym of it, or a translation of one."""
        return bool(
            source in self._bases(token)
            or source in self._to_english.get(token, ())
            or self.meanings(token) & self._own_senses(source)
        )

    def opposes(self, token: str, source: str) -> bool:
        antonyms = {word for base in self._bases(source) for word in self._antonyms.get(base, ())}
        return bool(antonyms & {*self._bases(token), *self._to_english.get(token, ())})

    def languages(self, word: str) -> set[str]:
        """Those in which it is a word."""
        return {*self._foreign_languages.get(word, ()), *["en"] * bool(self._own_senses(word))}

    @cached_property
    def _foreign_languages(self) -> dict[str, list[str]]:
        # The dictionaries list names and scraps as their own translations, in every language.
        entries = self._entries
        foreign = entries[(entries["language"] != "en") & (entries["word"] != entries["other"])]
        return _grouped(foreign["word"].tolist(), foreign["language"].tolist())

    def _meanings(self, token: str) -> set[str]:
        senses = {*self._own_senses(token), *self._foreign_senses.get(token, ())}
        return senses.union(
            *(self._senses.get(word, ()) for word in self._to_english.get(token, ()))
        )

    def _english_senses(self, word: str) -> set[str]:
        return {sense for base in self._bases(word) for sense in self._senses.get(base, ())}

    def _bases(self, word: str) -> set[str]:
        """The word, and whatever it may be an inflection of."""
        return {word, lemma(word), *self._irregular.get(word, ())}


def stage_of(
    tokens: Sequence[str],
    source: str,
    answer: str,
    lexicon: Lexicon,
    min_votes: int = 1,
    rule: str = "broad",
) -> str:
    """Under the `paper` rule, tokens that are mostly unrelated words of one language are Other."""
    source = plain(source)
    emphasis = mapping = 0
    unmatched = set()
    for token in tokens:
        if spells_answer(token, answer):
            emphasis += 1
        elif PARTIAL_BYTE.search(token) or not (word := plain(token)):
            continue
        elif lexicon.means(word, source):
            mapping += 1
        elif len(word) > 1 or HAN.match(word):
            unmatched.add(word)
    if max(emphasis, mapping) >= min_votes:
        return SELF_EMPHASIS if emphasis >= mapping else SEMANTIC
    pairs = itertools.combinations(unmatched, 2)
    related = any(lexicon.meanings(first) & lexicon.meanings(second) for first, second in pairs)
    opposite = any(lexicon.opposes(word, source) for word in unmatched)
    if related or opposite:
        return OTHER
    if rule == "paper":
        words_in = Counter(language for word in unmatched for language in lexicon.languages(word))
        if 2 * max(words_in.values(), default=0) > len(tokens):
            return OTHER
    return LATENT


def spells_answer(token: str, answer: str) -> bool:
    if PARTIAL_BYTE.search(token):
        return _token_bytes(token.strip()) in answer.encode()
    piece, whole = _unaccented(token), _unaccented(answer)
    if len(piece) == 1 and not HAN.match(piece):
        return whole.startswith(piece)
    return bool(piece) and piece in whole


@cache
def _unaccented(text: str) -> str:
    return strip_latin_accents(plain(text))


def _token_bytes(token: str) -> bytes:
    return regex.sub(
        PARTIAL_BYTE.pattern.encode(), lambda byte: bytes([int(byte[0][2:], 16)]), token.encode()
    )


def _grouped(keys: list[str], values: list[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return dict(groups)
