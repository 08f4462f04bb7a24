"""The stage classifier's dictionary, as one table of related pairs."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import pandas as pd
import pooch

from twinlens.datasets.catalog import LEXICON_LANGUAGES, SAMPLE_LANGUAGES
from twinlens.datasets.download import download
from twinlens.datasets.muse import read_muse
from twinlens.datasets.sources import Sources
from twinlens.datasets.wordnet import read_foreign_senses, read_irregular_forms, read_senses
from twinlens.errors import TwinlensError
from twinlens.text.folding import plain


def build_lexicon(
    senses: pd.DataFrame,
    irregular: pd.DataFrame,
    multilingual: Sequence[str | Path],
    dictionaries: Mapping[str, str | Path],
) -> pd.DataFrame:
    """Rows of relation, language, word and other, where `other` is a synset or an English word."""
    opposed = senses[["word", "antonyms"]].explode("antonyms").dropna()
    parts = [
        _pairs("sense", "en", senses["word"], senses["synset"]),
        _pairs("antonym", "en", opposed["word"], opposed["antonyms"].map(plain)),
        _pairs("form", "en", irregular["word"], irregular["base"].map(plain)),
    ]
    for language, path in dictionaries.items():
        foreign, muse = read_foreign_senses(multilingual, language), read_muse(path)
        parts.append(_pairs("sense", language, foreign["word"], foreign["synset"]))
        parts.append(
            _pairs("translation", language, muse["translation"], muse["source"].map(plain))
        )
    return pd.concat(parts).drop_duplicates(ignore_index=True)


@cache
def load_lexicon(where: str | Path) -> pd.DataFrame:
    """From what is `packaged`, from the `official` hosts, or from a mirror folder."""
    mirror = None if where in ("packaged", "official") else Path(where).expanduser()
    if mirror and not mirror.is_dir():
        raise TwinlensError(f"The lexicon {str(where)!r} is not packaged, official or a folder.")
    sources = Sources(pooch.os_cache("twinlens"), mirror, samples=where == "packaged")
    languages = SAMPLE_LANGUAGES if where == "packaged" else LEXICON_LANGUAGES
    english, multilingual = sources.english_wordnet(), sources.multilingual_wordnets()
    dictionaries = {language: sources.muse(language) for language in languages}
    for path, (url, sha256) in sources.pending.items():
        download(url, path, sha256)
    senses, irregular = read_senses(english), read_irregular_forms(english)
    return build_lexicon(senses, irregular, multilingual, dictionaries)


def lexicon_at_hand() -> str:
    """The official lexicon if all of it has been downloaded, and else the packaged one."""
    sources = Sources(pooch.os_cache("twinlens"))
    files = [sources.english_wordnet(), *sources.multilingual_wordnets()]
    files += map(sources.muse, LEXICON_LANGUAGES)
    return "official" if all(file.exists() for file in files) else "packaged"


def _pairs(relation: str, language: str, words: pd.Series, others: pd.Series) -> pd.DataFrame:
    columns = {"word": [plain(word) for word in words.tolist()], "other": others.tolist()}
    return pd.DataFrame({"relation": relation, "language": language, **columns}, dtype=str)
