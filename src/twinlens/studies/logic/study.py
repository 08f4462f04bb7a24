"""The logic study's config keys, data, and departures from the paper."""

# ruff: noqa: RUF012 (pydantic copies each default)

from typing import Annotated, Literal

from pydantic import Field

from twinlens.datasets.catalog import TEMPLATE_FILES
from twinlens.studies.credits import GENERATED
from twinlens.studies.logic.items import model_name
from twinlens.studies.settings import (
    AS_LIST,
    DISTINCT,
    Amount,
    Beams,
    Section,
    Seed,
    Share,
    UpToBillion,
    UpToMillion,
)
from twinlens.studies.study import Files, Study

PAPERS_FORMULAS, PAPERS_EPOCHS, PAPERS_LONGEST = 800_000, 128, 35
RECIPE = "batch_size", "optimizer", "learning_rate", "warmup_steps", "dropout", "ffn_width"
Seeds = Annotated[list[Seed], AS_LIST, DISTINCT, Field(min_length=1, max_length=1000)]


class Training(Section):
    epochs: UpToMillion = PAPERS_EPOCHS
    batch_size: UpToMillion = 1024
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Amount = 0.0014
    warmup_steps: UpToBillion = 4000
    dropout: Share = 0.1
    ffn_width: Annotated[int, Field(gt=0, le=65_536)] = 512
    checkpoints: Annotated[int, Field(gt=0, le=10_000)] = 32
    cpu_bfloat16: bool = False


class LogicSettings(Section):
    data: Literal["generate", "download"] = "generate"
    templates: Literal["generate", "download"] = "generate"
    formulas: Annotated[int, Field(gt=0, le=10**8)] = PAPERS_FORMULAS
    longest: Annotated[int, Field(ge=5, le=PAPERS_LONGEST)] = PAPERS_LONGEST
    size_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    evaluation: Annotated[int, Field(gt=0, le=10**7)] = 100_000
    checkpoint_evaluation: UpToBillion = 1000
    num_beams: Beams = 1
    seeds: Seeds = [0, 1, 2]
    training: Training = Training()


class Logic(Study):
    name, Settings = "logic", LogicSettings

    def formulas(self) -> Files:
        if self.settings.data == "generate":
            return {}
        return {
            "train": self.sources.file("proprandom35", "train.txt"),
            "validation": self.sources.file("proprandom35", "val.txt"),
            "short": self.sources.file("logic", "prop/proprandom12.src"),
        }

    def templates(self) -> Files:
        if self.settings.templates == "generate":
            return {}
        return {name: self.sources.file("logic", file) for name, file in TEMPLATE_FILES.items()}

    def data_files(self) -> list[Files]:
        return [self.formulas(), self.templates()]

    def datasets(self) -> list[str]:
        formulas = ["proprandom35", "logic"] if self.formulas() else [GENERATED]
        return [*formulas, "logic" if self.templates() else GENERATED]

    def idle_keys(self) -> dict[str, str]:
        keys = ("longest", "size_decay") if self.settings.data == "download" else ()
        return dict.fromkeys(keys, "the formulas are downloaded, not generated")

    def models(self) -> list[str]:
        return []

    def tested_models(self) -> list[str]:
        return [model_name(len(self.settings.seeds))]

    def stand_ins(self, claim: str, model: str) -> dict[str, bool]:
        settings = self.settings
        budget = settings.formulas * settings.training.epochs
        return {
            "less training": budget < PAPERS_FORMULAS * PAPERS_EPOCHS,
            "another recipe": settings.training.pick(*RECIPE) != Training().pick(*RECIPE),
            "generated formulas": settings.data == "generate",
            "shorter formulas": settings.longest < PAPERS_LONGEST or settings.size_decay < 1,
        }
