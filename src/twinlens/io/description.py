"""What a lens table knows about itself, kept in its `attrs`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd


def described(
    table: pd.DataFrame,
    *,
    lens: str,
    model: str,
    revision: str | None,
    settings: Mapping[str, Any],
    inputs: Sequence[Any],
    **more: Any,
) -> pd.DataFrame:
    """`lens` names the call that made the table, and `settings` holds its defaults too."""
    about = {"lens": lens, "model": model, "revision": revision, "settings": dict(settings)}
    table.attrs |= about | {"inputs": [str(given) for given in inputs]} | more
    return table
