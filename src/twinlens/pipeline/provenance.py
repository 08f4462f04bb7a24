"""What a run was made from: config, packages, model revisions and data checksums."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from twinlens.io.tables import read_metadata


def provenance(
    config: dict[str, Any], models: Iterable[str], data: Iterable[str], results: Path
) -> dict[str, Any]:
    notes = {Path(path).stem: json.loads(Path(path).read_bytes()) for path in models}
    return {
        "config": config,
        "models": {
            name: {key: note[key] for key in ("id", "revision")} for name, note in notes.items()
        },
        "data": {"/".join(Path(path).parts[-2:]): _sha256(Path(path)) for path in data},
        "packages": _packages(results / study for study in config["studies"]),
    }


def _packages(folders: Iterable[Path]) -> dict[str, str]:
    """As the jobs found them, each in its own environment."""
    seen: dict[str, set[str]] = {}
    for table in (table for folder in folders for table in folder.rglob("[!.]*.parquet")):
        for package, version in read_metadata(table).get("packages", {}).items():
            seen.setdefault(package, set()).add(version)
    return {package: ", ".join(sorted(versions)) for package, versions in sorted(seen.items())}


def _sha256(path: Path) -> str:
    if path.is_dir():
        return hashlib.sha256("".join(map(_sha256, sorted(path.iterdir()))).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
