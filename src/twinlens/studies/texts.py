"""Each study's wording: its title, its paper's claims, and how to read its figures."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def texts_of(study: str) -> dict[str, Any]:
    """The study's `texts.yaml`."""
    return yaml.safe_load((Path(__file__).parent / study / "texts.yaml").read_bytes())
