"""The speech study's config keys, data, and departures from the paper."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from twinlens.datasets.speech import REGIONAL, covost_pair, read_manifest
from twinlens.studies.credits import credit, own_credit
from twinlens.studies.settings import (
    Beams,
    Languages,
    NewTokens,
    Section,
    Share,
    Tunable,
    UpToMillion,
)
from twinlens.studies.study import Files, Study, existing

PAPERS_LANGUAGES = ["en", "fr", "es", "pt", "nl", "ja", "ar", "fa", "tr"]


class Thresholds(Section):
    right: Share = 0.1
    unrelated: Share = 0.2
    repeats: Annotated[int, Field(ge=2, le=1000)] = 3


class SpeechSettings(Tunable):
    languages: Annotated[Languages, Field(min_length=1)] = PAPERS_LANGUAGES
    clips: UpToMillion = 100
    split: str = "test"
    max_new_tokens: NewTokens = 96
    num_beams: Beams = 1
    thresholds: Thresholds = Thresholds()


class Speech(Study):
    name, Settings = "speech", SpeechSettings

    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each language."""
        return [(model, name) for model in self.settings.models for name in self.settings.languages]

    def clips(self, language: str) -> Files:
        """None for the hub's layout, which is read remotely."""
        origin = Path(self.sources.origin("speech"))
        for manifest in (origin, origin / "manifest.tsv"):
            if manifest.is_file():
                audio = [existing(path) for path in read_manifest(manifest, language)["path"]]
                return {"manifest": manifest, "audio": audio}
        for folder in (origin / REGIONAL.get(language, language), origin):
            if (folder / "validated.tsv").is_file():
                text = folder / f"covost_v2.{covost_pair(language)}.tsv"
                if not text.is_file():
                    text = self.sources.file("covost_text", f"{text.name}.tar.gz")
                return {"validated": folder / "validated.tsv", "covost": text}
        return {}

    def data_files(self) -> list[Files]:
        return [self.clips(language) for language in self.settings.languages]

    def source(self) -> dict[str, Any]:
        """Where and how clips are sampled."""
        return {
            "origin": self.sources.origin("speech"),
            "split": self.settings.split,
            "seed": self.run.seed,
        }

    def fit_clips(self) -> int:
        """For each language. One lens is fitted on all of them."""
        return math.ceil(self.settings.fit_items / len(self.settings.languages))

    def remote_samples(self) -> list[str]:
        folders = ["items", "fit_items"] if self.settings.tuned else ["items"]
        languages = self.settings.languages
        return [f"speech/{folder}/{name}.parquet" for folder in folders for name in languages]

    def remote_folders(self) -> list[str]:
        return [origin] if "://" in (origin := self.sources.origin("speech")) else []

    def credits(self) -> list[dict[str, Any]]:
        manifest = self.clips(self.settings.languages[0]).get("manifest")
        if manifest and self.sources.overrides.get("speech", {}).get("source"):
            return [own_credit("Clips", manifest)]
        return [credit("speech", self.sources)]

    def idle_keys(self) -> dict[str, str]:
        is_listed = "manifest" in self.clips(self.settings.languages[0])
        return super().idle_keys() | ({"split": "a manifest has no splits"} if is_listed else {})

    def stand_ins(self, claim: str, model: str) -> dict[str, bool]:
        source = self.run.datasets.get("speech")
        return super().stand_ins(claim, model) | {
            "other languages": set(self.settings.languages) != set(PAPERS_LANGUAGES),
            "packaged samples": self.sources.is_sample("speech"),
            "clips from a local source": bool(self.run.mirror or (source and source.source)),
        }
