"""Every config key: the run's own, and a section for each study. See `config/README.md`."""

from importlib import import_module
from typing import Any

from pydantic import create_model

from twinlens.studies.registry import STUDIES
from twinlens.studies.settings import RunSettings
from twinlens.studies.study import Study


def study_type(name: str) -> type[Study]:
    """The class in a study's `study.py`, which is named after the study."""
    return getattr(import_module(f"twinlens.studies.{name}.study"), name.capitalize())


_SECTIONS: dict[str, Any] = {name: (study_type(name).Settings, ...) for name in STUDIES}
Config: Any = create_model("Config", __base__=RunSettings, **_SECTIONS)
