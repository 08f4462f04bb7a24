"""Checks of a whole run, made before any job: nothing is overwritten, and nothing is ignored."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from twinlens.errors import TwinlensError, warn
from twinlens.studies.registry import STUDIES
from twinlens.studies.settings import RunSettings
from twinlens.studies.study import Study

# All that a run writes in its folder.
WRITTEN = (*STUDIES, "models", "logs", "benchmarks", "report.html", "claims.csv", "provenance.json")


def check_no_input_is_output(inputs: Iterable[Path], results: Path) -> None:
    """Snakemake deletes a job's outputs before it starts, whatever else reads them."""
    written = [(results / name).resolve() for name in WRITTEN]
    for path in inputs:
        resolved = path.resolve()
        if any(resolved.is_relative_to(own) for own in written):
            raise TwinlensError(
                f"The input {path} lies where this run writes, in {results}. "
                "Move it, or give the run another name with `run`."
            )


def warn_of_idle_keys(given: dict[str, Any], config: RunSettings, chosen: list[Study]) -> None:
    """Name each key that the user set, as against the preset, and that changes nothing."""
    for keys, reason in _idle_keys(config, chosen):
        value: Any = given
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            warn(f"The config key `{'.'.join(keys)}` has no effect, since {reason}.")


def _idle_keys(config: RunSettings, chosen: list[Study]) -> Iterator[tuple[tuple[str, ...], str]]:
    for name in STUDIES:
        if name not in config.studies:
            yield (name,), "that study is not part of this run's `studies`"
    for study in chosen:
        for key, reason in study.idle_keys().items():
            yield (study.name, *((key,) if isinstance(key, str) else key)), reason

    used = {study.name: study.models() for study in chosen}
    for model in config.models:
        if not any(model in models for models in used.values()):
            yield ("models", model), "no study of this run names that model"
        elif model not in used.get("translation", ()):
            for key in ("prompt", "directions"):
                yield ("models", model, key), "only the translation study reads it"

    if config.device != "cuda":
        for key in ("cuda", "gpu_memory_gb"):
            yield (key,), "`device` is not cuda"
    if config.mirror:
        yield ("samples",), "`mirror` comes before it"
    if not {"capitals", "translation", "speech", "tasks"} & set(config.studies):
        yield ("save_states",), "no study of this run saves states"
