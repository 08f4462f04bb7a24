"""One code for a language, however it was spelled."""

import unicodedata
from functools import cache

import langcodes
import regex

from twinlens.errors import TwinlensError

WITHOUT_SPACES = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"}
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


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


def language_by_script(text: str) -> str:
    """A language that is scored as this text should be: Chinese, another unspaced one, or English.

    A name in another script changes nothing, since characters are weighed against words.
    """
    spaced_words = regex.findall(r"\p{L}[\p{L}\p{M}]*", regex.sub(UNSPACED, " ", text))
    unspaced = regex.findall(UNSPACED, text)
    if len(unspaced) <= len(spaced_words):
        return "en"
    return "zh" if len(regex.findall(r"\p{Han}", text)) > 0.9 * len(unspaced) else "ja"
