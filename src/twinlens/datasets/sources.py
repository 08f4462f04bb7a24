"""Which file stands for a dataset: its own source, a mirror, a packaged sample or a download."""

import hashlib
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from twinlens.datasets.catalog import CATALOG
from twinlens.errors import TwinlensError

SAMPLES = Path(__file__).parent / "samples"
SAMPLED = ("muse", "wordnet", "capitals", "flores", "speech")


@dataclass
class Sources:
    downloads: Path
    mirror: Path | None = None
    samples: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)  # by dataset: source and sha256
    pending: dict[Path, tuple[str, str | None]] = field(default_factory=dict)  # URL and checksum

    def origin(self, dataset: str) -> str:
        """A URL, or a local file or folder."""
        if source := self.overrides.get(dataset, {}).get("source"):
            return source if "://" in source else str(Path(source).expanduser())
        if self.mirror:
            return str(self.mirror / dataset)
        return str(SAMPLES / dataset) if self.is_sample(dataset) else CATALOG[dataset].url

    def is_sample(self, dataset: str) -> bool:
        chosen = self.mirror or self.overrides.get(dataset, {}).get("source")
        return self.samples and dataset in SAMPLED and not chosen

    def file(self, dataset: str, name: str) -> Path:
        """Where a file is, or where it will be once its entry in `pending` is downloaded."""
        origin = self.origin(dataset)
        if "://" not in origin:
            path = Path(origin) if Path(origin).is_file() else Path(origin, name)
            if not path.exists():
                where = "The packaged samples have" if self.is_sample(dataset) else f"{origin} has"
                raise TwinlensError(
                    f"{where} no {name}. Set `mirror` or `datasets.{dataset}.source` to a place "
                    "that does, or use the official source (no mirror, and `samples: false`)."
                )
            return path
        url = origin if origin.endswith(Path(name).suffix) else f"{origin.rstrip('/')}/{name}"
        known = CATALOG[dataset].sha256 | self.overrides.get(dataset, {}).get("sha256", {})
        entry = url, known.get(name)
        key = hashlib.sha256(repr(entry).encode()).hexdigest()[:8]
        path = self.downloads / f"{dataset}-{key}" / Path(name).name
        self.pending[path] = entry
        return path

    def english_wordnet(self) -> Path:
        if self.is_sample("wordnet"):
            return packaged("wn", "data/wordnet-3.0")
        return self.file("wordnet", "wordnet.zip")

    def multilingual_wordnets(self) -> list[Path]:
        names = [] if self.is_sample("wordnet") else ["omw-1.4.zip", "extended_omw.zip"]
        return [self.file("wordnet", name) for name in names]

    def muse(self, language: str) -> Path:
        return self.file("muse", f"en-{language}.txt")


def packaged(package: str, name: str) -> Path:
    """A data file of an installed package, found without importing it."""
    spec = find_spec(package)
    if not spec or not spec.origin:
        raise TwinlensError(f"The package {package} is missing. Install twinlens again.")
    path = Path(spec.origin).parent / name
    if not path.exists():
        raise TwinlensError(
            f"The installed release of {package} has no {name}. Install twinlens again, or read "
            "the dataset from a mirror or its official source."
        )
    return path
