"""The user's config laid over a preset, and checked before any job starts."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from snakemake.utils import update_config

from twinlens.errors import TwinlensError, suggest
from twinlens.pipeline.schema import Config
from twinlens.studies.registry import STUDIES


def resolve_config(given: dict[str, Any], folder: Path) -> Config:
    """`folder` holds the presets and the list of known models."""
    presets = {path.stem: path for path in (folder / "presets").glob("*.yaml")}
    preset = str(given.get("preset") or "quick")
    if preset not in presets:
        raise TwinlensError(f"Unknown preset {preset!r}. {suggest(preset, presets)}")
    merged: dict[str, Any] = {study: {} for study in STUDIES}
    merged |= {"preset": preset, "run": preset, "models": _read(folder / "models.yaml")}
    update_config(merged, _read(presets[preset]))
    update_config(merged, _without_empty_sections(given, merged))
    try:
        config = Config.model_validate(merged)
    except ValidationError as error:
        faults = "\n".join(f"  {_describe(fault)}" for fault in error.errors())
        raise TwinlensError(f"The config is not valid:\n{faults}") from None

    if config.run == "reference":
        raise TwinlensError("results/reference holds the published run. Choose another `run`.")
    if config.mirror and not Path(config.mirror).expanduser().is_dir():
        raise TwinlensError(f"The mirror {config.mirror!r} is not a folder.")
    return config


def _without_empty_sections(given: dict[str, Any], preset: dict[str, Any]) -> dict[str, Any]:
    """YAML reads a heading with nothing under it as null, which must not erase the preset's."""
    kept = dict(given)
    for key, value in given.items():
        if isinstance(preset.get(key), dict) and isinstance(value, dict | None):
            kept[key] = _without_empty_sections(value or {}, preset[key])
    return kept


def _describe(fault: Any) -> str:
    where = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    if fault["type"] == "value_error":
        what = str(fault["ctx"]["error"])
    elif fault["type"] == "literal_error":
        options = re.findall(r"'(.*?)'", fault["ctx"]["expected"])
        what = f"{fault['input']!r} is not allowed. {suggest(str(fault['input']), options)}"
    elif fault["type"] == "missing":
        what = "This key is required."
    elif fault["type"] == "string_type" and isinstance(fault["input"], bool):
        words, example = ("yes, on", "yes") if fault["input"] else ("no, off", "no")
        what = (
            f"YAML reads a bare {words} or {str(fault['input']).lower()} as a truth value. "
            f'For the text, put it in quotes: "{example}".'
        )
    else:
        what = f"{fault['msg']}, not {fault['input']!r}."
    return f"{where}: {what}" if where else what


def _read(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8"))
