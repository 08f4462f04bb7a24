"""Language tags, which a multilingual tokenizer would silently turn into <unk> if unknown."""

import re
from typing import Any

import langcodes

from twinlens.errors import TwinlensError, suggest
from twinlens.text.languages import language_code

TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}")  # NLLB's, and mBART's


def language_tags(tokenizer: Any) -> dict[str, int]:
    """Each tag's token id. Empty for a model that takes none."""
    if not hasattr(tokenizer, "src_lang"):
        return {}
    added = {tag: id_ for tag, id_ in tokenizer.get_added_vocab().items() if TAG.fullmatch(tag)}
    return getattr(tokenizer, "lang_code_to_id", None) or added


def find_tag(language: str, tags: dict[str, int]) -> str:
    """The tag itself, or the one for a plain code or name such as `fr` or `French`."""
    if language in tags:
        return language
    try:
        code = None if "_" in language else language_code(language)
    except TwinlensError:
        code = None
    matches = [tag for tag in tags if _code(tag) == code]
    if len(matches) > 1:
        script = langcodes.get(language if "-" in language else str(code)).maximize().script
        matches = [tag for tag in matches if tag.endswith(f"_{script}")]
    if len(matches) != 1:
        raise TwinlensError(f"This model has no language {language!r}. {suggest(language, tags)}")
    return matches[0]


def _code(tag: str) -> str | None:
    return langcodes.get(re.split("[_-]", tag)[0]).prefer_macrolanguage().language
