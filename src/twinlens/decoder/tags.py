"""Language tags, which a multilingual tokenizer would silently turn into <unk> if unknown."""

import re

import langcodes
from langcodes.data_dicts import MACROLANGUAGES
from transformers import PreTrainedTokenizerBase

from twinlens.errors import TwinlensError, suggest
from twinlens.text.languages import language_code

# NLLB's, mBART's and SeamlessM4T's.
TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{3}(_[A-Z][a-z]{3})?__")
# Where a model has several members of a macrolanguage in one script, the one usually meant.
USUAL_MEMBER = {"ak": "aka", "fa": "pes", "no": "nob", "tw": "twi"}


def language_tags(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Each tag's token id. Empty for a model that takes none."""
    if not hasattr(tokenizer, "src_lang"):
        return {}
    added = tokenizer.get_added_vocab().items()
    tags = {tag.strip("_"): id_ for tag, id_ in added if TAG.fullmatch(tag)}
    return getattr(tokenizer, "lang_code_to_id", None) or tags


def find_tag(language: str, tags: dict[str, int]) -> str:
    """The tag itself, or the one for a plain code or name such as `fr` or `French`."""
    if not isinstance(language, str):
        raise TwinlensError(f"A language is a code or a name, such as 'fr', and not {language!r}.")
    if language in tags:
        return language
    matches = _matches(language, list(tags))
    if len(matches) != 1:
        advice = suggest(language, matches or tags)
        raise TwinlensError(f"This model has no language {language!r}. {advice}")
    return matches[0]


def _matches(language: str, tags: list[str]) -> list[str]:
    if "_" in language:  # spelled as a tag, so it must be one
        return []
    try:
        code = language_code(language)
    except TwinlensError:
        return []
    # The closest of these that the model has: `fr` is `fra_Latn`, and `ps` is one kind of Pashto.
    kinds_of_match = (
        lambda tag: _base(tag) == language,
        lambda tag: _base(tag) == USUAL_MEMBER.get(language, USUAL_MEMBER.get(code)),
        lambda tag: langcodes.get(_base(tag)).prefer_macrolanguage().language == code,
        lambda tag: MACROLANGUAGES.get(_base(tag)) == code,
    )
    matches = next(filter(None, ([*filter(fits, tags)] for fits in kinds_of_match)), [])
    if len(matches) > 1:
        has_subtags = "-" in language and langcodes.tag_is_valid(language)
        script = langcodes.get(language if has_subtags else code).maximize().script
        in_script = [tag for tag in matches if tag.endswith(f"_{script}")]
        return in_script or [tag for tag in matches if "_" not in tag] or matches
    return matches


def _base(tag: str) -> str:
    return re.split("[_-]", tag)[0]
