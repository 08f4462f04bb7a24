"""One code for a language, however it was spelled."""

import unicodedata
from functools import cache

import langcodes

from twinlens.errors import TwinlensError

WITHOUT_SPACES = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}


@cache
def language_code(spelling: str) -> str:
    """`fr` for any of `fr`, `FR`, `fra`, `fra_Latn`, `fr-CA` and `French`."""
    spelling = unicodedata.normalize("NFKC", spelling)
    base = spelling.strip().replace("-", "_").split("_")[0]
    try:
        known = len(base) <= 3 and langcodes.tag_is_valid(base)
        language = langcodes.get(base) if known else langcodes.get(langcodes.find(spelling))
    except LookupError:
        raise TwinlensError(
            f"{spelling!r} is not a language. Give a code such as 'fr' or a name such as 'French'."
        ) from None
    return str(language.prefer_macrolanguage().language)


def language_name(spelling: str) -> str:
    return langcodes.get(language_code(spelling)).display_name()


def three_letter_code(spelling: str) -> str:
    return langcodes.get(language_code(spelling)).to_alpha3()


def has_spaces(spelling: str) -> bool:
    return language_code(spelling) not in WITHOUT_SPACES
