"""The config keys of the user's own tasks, and the checks of their tables."""

# ruff: noqa: RUF012 (pydantic copies each default)

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import AfterValidator, Field

from twinlens.datasets.sources import Sources
from twinlens.errors import TwinlensError, warn
from twinlens.metrics.named import CONTAINS, EXACT, metric_name
from twinlens.studies.credits import sample_credit
from twinlens.studies.settings import (
    Beams,
    Language,
    Name,
    Names,
    NewTokens,
    RunSettings,
    Section,
    Tunable,
    as_validator,
)
from twinlens.studies.study import Files, Study, existing
from twinlens.studies.tasks.items import MOST_ITEMS, read_inputs, shows_its_answers, task_items

EXAMPLE = {
    "path": str(Path(__file__).with_name("example.csv")),
    "columns": {"text": "question", "reference": "answer"},
    "prompt": "Answer the question. {text}",
    "group": "topic",
}


class TaskFile(Section):
    path: str
    columns: dict[Literal["text", "path", "reference", "language"], str] = {}
    prompt: str | None = None
    metric: Annotated[str, AfterValidator(as_validator(metric_name))] = EXACT
    right: Annotated[float, Field(ge=0, le=100)] | None = None
    group: str | None = None
    models: Names = []
    language: Language | None = None
    task: Literal["transcribe", "translate"] | None = None
    source_language: str | None = None
    target_language: str | None = None
    fit: str | None = None


class TasksSettings(Tunable):
    models: Names = []
    files: dict[Name, TaskFile] = {}
    example: bool = False
    items: Annotated[int, Field(gt=0, le=MOST_ITEMS)] | None = None
    max_new_tokens: NewTokens = 64
    num_beams: Beams = 1
    sublayers: bool = False


class Tasks(Study):
    name, Settings = "tasks", TasksSettings

    def __init__(self, run: RunSettings, sources: Sources) -> None:
        super().__init__(run, sources)
        for file in self.settings.files.values():
            file.models = run.short_names(file.models)

    @cached_property
    def files(self) -> dict[str, TaskFile]:
        """The user's tables. The example runs only where there are none."""
        if self.settings.example and not self.settings.files:
            return {"example": TaskFile.model_validate(EXAMPLE)}
        return self.settings.files

    def is_set_up(self) -> bool:
        return bool(self.files)

    def pairs(self) -> list[tuple[str, str]]:
        """Each task with each of its models."""
        return [
            (model, name)
            for name, file in self.files.items()
            for model in file.models or self.settings.models
        ]

    def models(self) -> list[str]:
        return list(dict.fromkeys(model for model, _ in self.pairs()))

    def reading(self, name: str) -> dict[str, Any]:
        """How a task's table is read, as the arguments of `read_inputs`."""
        return self.files[name].pick("columns", "prompt")

    def tables(self, name: str) -> Files:
        file = self.files[name]
        fit = {"fit": existing(file.fit)} if file.fit and self.settings.tuned else {}
        return {"own": existing(file.path), **fit}

    def clips(self, name: str) -> list[str]:
        """The audio files that a task's tables name, so that a change to one reruns it."""
        tables = [read_inputs(path, **self.reading(name)) for path in self.tables(name).values()]
        return [path for rows in tables for path in rows.get("clip", pd.Series())]

    def data_files(self) -> list[Files]:
        return [self.tables(name) for name in self.files]

    def credits(self) -> list[dict[str, Any]]:
        return super().credits() if self.settings.files else [sample_credit("An example task")]

    def check(self) -> None:
        if not self.files:
            raise TwinlensError("tasks has nothing to run. Name your tables under `tasks.files`.")
        for name, file in self.files.items():
            if not (file.models or self.settings.models):
                raise TwinlensError(f"The task {name!r} has no model. Set `tasks.models`.")
            items = task_items(self.tables(name)["own"], file.group, **self.reading(name))
            if file.metric == CONTAINS and shows_its_answers(items):
                warn(
                    f"Most prompts of the task {name!r} hold their reference, so by `contains` "
                    "a layer that only repeats the prompt is right."
                )
            for clip in self.clips(name):
                existing(clip)

    def idle_keys(self) -> dict[Any, str]:
        idle = super().idle_keys()
        for name, file in self.files.items():
            if not self.settings.tuned:
                idle["files", name, "fit"] = "`tasks.tuned` is off"
            if file.metric in (EXACT, CONTAINS):
                idle["files", name, "right"] = f"{file.metric} is either right or wrong"
        return idle
