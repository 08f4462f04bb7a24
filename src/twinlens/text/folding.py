"""Comparing text in any script."""

import unicodedata
from functools import cache, lru_cache

import regex
from opencc import OpenCC

HAN = regex.compile(r"\p{Han}")
# Arabic and Hebrew are written with or without their vowels, and Arabic letters may be stretched.
OPTIONAL_MARKS = regex.compile(r"(?V1)[[\p{Mn}&&[\p{InArabic}\p{InHebrew}]]\N{ARABIC TATWEEL}]")


def fold(text: str) -> str:
    """Make forms, letter cases, optional vowels, and Traditional and Simplified Chinese equal."""
    folded = OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKC", text).casefold())
    folded = folded.replace("\N{ARABIC LETTER ALEF WASLA}", "\N{ARABIC LETTER ALEF}")
    return " ".join((_simplifier().convert(folded) if HAN.search(folded) else folded).split())


def strip_latin_accents(text: str) -> str:
    """Marks on other scripts stay: in Devanagari they are the vowels."""
    bare = regex.sub(r"(?<=\p{Latin})\p{M}+", "", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare)


def words(text: str) -> list[str]:
    """Folded words without punctuation. An apostrophe joins, and other signs separate."""
    return regex.findall(r"[\p{L}\p{N}\p{M}]+", regex.sub(r"['’\p{Cf}]", "", fold(text)))


@lru_cache(maxsize=100_000)
def plain(text: str) -> str:
    """Folded, without spaces or punctuation."""
    return text.lower() if text.isascii() and text.isalpha() else "".join(words(text))


def is_empty(text: str) -> bool:
    return not regex.search(r"[\p{L}\p{N}]", text)


@cache
def _simplifier() -> OpenCC:
    return OpenCC("t2s")
