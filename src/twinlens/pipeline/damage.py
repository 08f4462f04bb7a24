"""Finding the result that a full disk or a bad copy has damaged, and saying how to remake it."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

from twinlens.errors import TwinlensError
from twinlens.tables.parquet import read_batches


def damage_among(paths: Iterable[str | Path], results: str | Path) -> str | None:
    """A message for those of the run's own files and folders that cannot be read whole."""
    own = [path for path in dict.fromkeys(map(Path, paths)) if path.is_relative_to(results)]
    damaged = [path for path in own if path.exists() and not _is_whole(path)]
    if not damaged:
        return None
    return (
        f"{' and '.join(map(str, damaged))} cannot be read, or names a model that is gone. "
        f"To remake it, run `rm -r {shlex.join(map(str, damaged))}`, then the same command again."
    )


def _is_whole(path: Path) -> bool:
    if path.is_dir():
        return all(map(_is_whole, path.iterdir()))
    try:
        if path.suffix == ".parquet":
            for _ in read_batches(path, 10_000):
                pass
        elif path.suffix == ".json":  # a model's record says where its files are
            return Path(json.loads(path.read_bytes()).get("folder", ".")).is_dir()
        elif path.suffix == ".safetensors":
            return path.stat().st_size == _stated_size(path)
    except (TwinlensError, ValueError, AttributeError):
        return False
    return True


def _stated_size(path: Path) -> int:
    """From the header, since not every environment has the safetensors package."""
    with path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        tensors = json.loads(file.read(length)).values()
    return 8 + length + max(tensor.get("data_offsets", [0, 0])[1] for tensor in tensors)
