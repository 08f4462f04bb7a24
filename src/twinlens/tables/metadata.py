"""Where a saved table's description is: inside Parquet and Excel files, and beside the others."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinlens.errors import TwinlensError, warn
from twinlens.files import atomic
from twinlens.tables.exports import workbook_description
from twinlens.tables.parquet import FORMAT_VERSION, stored_metadata
from twinlens.tables.texts import read_text

TEXT_FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


def sidecar_of(path: str | Path) -> Path | None:
    """The file that holds the description of a table in a text format."""
    return Path(f"{path}.twinlens") if Path(path).suffix.lower() in TEXT_FORMATS else None


def write_sidecar(path: str | Path, about: Mapping[str, Any]) -> None:
    """Describe a table that has just been written, if its format has no room for that."""
    if sidecar := sidecar_of(path):
        stored = {"format": FORMAT_VERSION, **about, "sha256": _checksum(path)}
        with atomic(sidecar) as scratch:
            scratch.write_text(json.dumps(stored, default=str), encoding="utf-8")


def load_metadata(path: str | Path) -> dict[str, Any]:
    """A saved table's description, which is empty if it has none."""
    if sidecar := sidecar_of(path):
        about = _parsed(sidecar, read_text(sidecar)) if sidecar.is_file() else {}
        if about and about.pop("sha256", None) != _checksum(path):
            warn(f"{path} has changed since {sidecar.name} described it, so that is not used.")
            return {}
    elif Path(path).suffix.lower() == ".xlsx":
        about = _parsed(path, workbook_description(Path(path)) or "{}")
    else:
        about = stored_metadata(path)
    if about.get("format", FORMAT_VERSION) != FORMAT_VERSION and "packages" in about:
        raise TwinlensError(f"{path} has the table format {about['format']}. Upgrade twinlens.")
    return about


def _parsed(path: str | Path, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise TwinlensError(f"The description in {path} is damaged: {error}.") from error


def _checksum(path: str | Path) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise TwinlensError(f"Cannot read {path}: {error.strerror}.") from error
