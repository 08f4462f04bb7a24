"""The user's config laid over a preset, and checked before any job starts."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from twinlens.errors import TwinlensError, suggest
from twinlens.pipeline.schema import Config, Model


def resolve_config(given: dict[str, Any], folder: Path) -> Config:
    """`folder` holds the presets and the list of known models."""
    presets = {path.stem: path for path in (folder / "presets").glob("*.yaml")}
    preset = str(given.get("preset") or "quick")
    if preset not in presets:
        raise TwinlensError(f"Unknown preset {preset!r}. {suggest(preset, presets)}")
    merged = {"preset": preset, "run": preset, "models": _read(folder / "models.yaml")}
    merged = _laid_over(_laid_over(merged, _read(presets[preset])), given)
    try:
        config = Config.model_validate(merged)
    except ValidationError as error:
        faults = "\n".join(f"  {_describe(fault)}" for fault in error.errors())
        raise TwinlensError(f"The config is not valid:\n{faults}") from None

    for study in (config.ffn, config.capitals, config.translation, config.speech):
        study.models = list(dict.fromkeys(_registered(name, config) for name in study.models))
    config.translation.aligner = _registered(config.translation.aligner, config)
    if config.run == "reference":
        raise TwinlensError("results/reference holds the published run. Choose another `run`.")
    ffn, translation = config.ffn, config.translation
    for name, has_data in (
        ("ffn", ffn.translation or ffn.cloze or ffn.files),
        ("translation", translation.directions or translation.files),
    ):
        if name in config.studies and not has_data:
            raise TwinlensError(f"{name} has nothing to run. Give it languages or `files`.")
    if config.mirror and not Path(config.mirror).expanduser().is_dir():
        raise TwinlensError(f"The mirror {config.mirror!r} is not a folder.")
    return config


def _laid_over(base: Any, over: Any) -> Any:
    """Mappings merge, and everything else is replaced. A section left empty changes nothing."""
    if not isinstance(base, dict) or not isinstance(over, dict | None):
        return over
    return base | {key: _laid_over(base.get(key), value) for key, value in (over or {}).items()}


def _registered(name: str, config: Config) -> str:
    """The short name of a model given by name, hub id or folder. Only short names go in paths."""
    if name in config.models:
        return name
    if known := [short for short, model in config.models.items() if model.id == name]:
        return known[0]
    if "/" not in name and not Path(name).is_dir():
        raise TwinlensError(
            f"Unknown model {name!r}. {suggest(name, config.models)} "
            "A hub id such as 'owner/name' or a folder works too."
        )
    short = re.sub(r"[^A-Za-z0-9._]+", "-", "-".join(Path(name).parts[-2:])).strip("-._")
    if short in config.models:
        raise TwinlensError(f"Two models would be called {short!r}. Name them under `models`.")
    config.models[short] = Model(id=name)
    return short


def _describe(fault: Any) -> str:
    where = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    if fault["type"] == "value_error":
        what = str(fault["ctx"]["error"])
    elif fault["type"] == "literal_error":
        options = re.findall(r"'(.*?)'", fault["ctx"]["expected"])
        what = f"{fault['input']!r} is not allowed. {suggest(str(fault['input']), options)}"
    elif fault["type"] == "missing":
        what = "This key is required."
    else:
        what = f"{fault['msg']}, not {fault['input']!r}."
    return f"{where}: {what}" if where else what


def _read(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8"))
