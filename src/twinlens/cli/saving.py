"""`--output`: checked before any work is done, and written before anything is printed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import twinlens
from twinlens.errors import TwinlensError
from twinlens.files import FIGURE_FORMATS, atomic, check_outputs
from twinlens.tables.storing import EXPORT_FORMATS, save_table, sidecar_of

FORMATS = (*EXPORT_FORMATS, ".html", *FIGURE_FORMATS)


def check_files(outputs: list[str], others: Mapping[str, Any], read: Iterable[Any]) -> None:
    """Refuse an output of unknown format, or one that is an input or another output."""
    named = dict(others)
    for number, path in enumerate(outputs, 1):
        if Path(path).suffix.lower() not in FORMATS:
            raise TwinlensError(f"Cannot write {path}. Use one of {', '.join(FORMATS)}.")
        name = "--output" if len(outputs) == 1 else f"--output {number}"
        named |= {name: path, f"The description of {name}": sidecar_of(path)}
    check_outputs(named, read)


def save(tables: list[pd.DataFrame], outputs: list[str]) -> None:
    """Write each output. Tables come first, so that a fault in a figure loses no result."""
    drawn = tables if len(tables) > 1 else tables[0]
    for path in sorted(outputs, key=lambda path: Path(path).suffix.lower() not in EXPORT_FORMATS):
        suffix = Path(path).suffix.lower()
        if suffix in EXPORT_FORMATS:
            save_table(tables, path)
        elif suffix in FIGURE_FORMATS:
            with atomic(path) as scratch:
                twinlens.plot(drawn).savefig(scratch, format=suffix[1:])
        else:
            twinlens.show(drawn).save(path)
