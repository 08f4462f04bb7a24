"""What the lenses are given for a task's items."""

from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.errors import warn


def lens_inputs(items: pd.DataFrame) -> list[Any]:
    """Clips go as paths, so that a text model refuses them and does not read their names."""
    return list(map(Path, items["clip"])) if "clip" in items else items["prompt"].tolist()


def decoder_options(items: pd.DataFrame, language: str | None, **options: Any) -> dict[str, Any]:
    """For text, `language` is only for the metric. A clip's own language comes before it."""
    if "clip" in items:
        spoken = [own or language for own in items["spoken"]]
        options["language"] = [own or "en" for own in spoken] if any(spoken) else None
        if any(spoken) and not all(spoken):
            warn("Some clips have no language, and are taken as English.")
    return options | {"references": [own[0] for own in items["references"]]}
