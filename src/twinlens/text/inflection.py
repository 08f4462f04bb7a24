"""The dictionary forms of English words."""

from functools import lru_cache

import simplemma

from twinlens.text.folding import plain


@lru_cache(maxsize=100_000)
def lemma(word: str) -> str:
    """`small` for `smaller`. An ending alone proves nothing: `mother` is no form of `moth`."""
    return plain(simplemma.lemmatize(word, lang="en")) if word else word
