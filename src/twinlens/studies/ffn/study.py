"""The FFN study's config keys, data, and departures from the paper."""

# ruff: noqa: RUF012 (pydantic copies each default)

from functools import cached_property
from typing import Literal

from twinlens.datasets.catalog import LEXICON_LANGUAGES
from twinlens.errors import TwinlensError
from twinlens.studies.settings import (
    Language,
    Languages,
    ModelSettings,
    Name,
    Section,
    UpToBillion,
    UpToMillion,
    UpToThousand,
)
from twinlens.studies.study import Files, Study, existing


class WordFile(Section):
    path: str
    language: Language
    task: Literal["translation", "cloze"] = "translation"


class FfnSettings(ModelSettings):
    translation: Languages = LEXICON_LANGUAGES
    cloze: Languages = ["es"]
    files: dict[Name, WordFile] = {}
    lexicon: Languages = LEXICON_LANGUAGES
    items: UpToBillion = 1100
    vocabulary: UpToBillion = 10_000
    shots: UpToThousand = 5
    shot_sets: UpToThousand = 3
    max_new_tokens: UpToMillion = 12
    k: UpToMillion | None = None
    keys: Literal["gate", "up", "both", "raw"] = "gate"
    top: UpToThousand = 5
    min_votes: UpToThousand = 1
    tuning_items: UpToBillion = 100


class Ffn(Study):
    name, Settings = "ffn", FfnSettings

    @cached_property
    def word_sets(self) -> dict[str, dict[str, str]]:
        """Each dataset's task and language."""
        built = {
            f"{task}-{language}": {"task": task, "language": language}
            for task in ("translation", "cloze")
            for language in getattr(self.settings, task)
        }
        own = {name: file.pick("task", "language") for name, file in self.settings.files.items()}
        return built | own

    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each dataset."""
        return [(model, name) for model in self.settings.models for name in self.word_sets]

    def words(self, name: str) -> Files:
        if own := self.settings.files.get(name):
            return {"own": existing(own.path)}
        return {
            "muse": self.sources.muse(self.word_sets[name]["language"]),
            "multilingual": self.sources.multilingual_wordnets(),
        }

    def lexicon(self) -> Files:
        return {
            "muse": [self.sources.muse(language) for language in self.settings.lexicon],
            "multilingual": self.sources.multilingual_wordnets(),
        }

    def data_files(self) -> list[Files]:
        wordnet = {"wordnet": self.sources.english_wordnet()}
        return [wordnet, self.lexicon(), *map(self.words, self.word_sets)]

    def check(self) -> None:
        if not self.word_sets:
            raise TwinlensError("ffn has nothing to run. Give it languages or `files`.")

    def has_only_own_data(self) -> bool:
        return not (self.settings.translation or self.settings.cloze)

    def departures(self, claim: str, model: str) -> dict[str, bool]:
        task = "cloze" if claim == "F3" else "translation"
        built = bool(getattr(self.settings, task))
        return super().departures(claim, model) | {
            "packaged samples": built and self.sources.is_sample("muse"),
            "your own data": any(file.task == task for file in self.settings.files.values()),
            "cloze items from WordNet": built and task == "cloze",
        }
