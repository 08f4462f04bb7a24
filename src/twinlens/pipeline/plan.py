"""What the rules ask of the config: paths, shards, environments and resources."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinlens.pipeline.code import fingerprint
from twinlens.pipeline.config import resolve_config
from twinlens.pipeline.data import DataFiles
from twinlens.pipeline.schema import STUDIES, Model

WORKING_GB = 5  # Python, torch and a batch, beside the weights
OVERHEAD = 1.3


class Plan:
    def __init__(self, given: dict[str, Any], root: Path) -> None:
        self.root = root
        self.config = resolve_config(given, root / "config")
        self.data = DataFiles(self.config)
        self.results = f"results/{self.config.run}"

    def code(self, script: str) -> str:
        return fingerprint(self.root / "scripts" / f"{script}.py")

    def env(self, name: str) -> str:
        if name == "model":
            name = "model-cuda" if self.config.device == "cuda" else "model-cpu"
        return str(self.root / "envs" / f"{name}.yaml")

    def log(self, name: str) -> str:
        return f"{self.results}/logs/{name}.log"

    def benchmark(self, name: str) -> str:
        return f"{self.results}/benchmarks/{name}.tsv"

    def settings(self, study: str, *keys: str) -> dict[str, Any]:
        """Only the keys that a rule uses, so that no other reruns it."""
        section = getattr(self.config, study).model_dump()
        return {key: section[key] for key in keys}

    def shards(self, study: str) -> list[str]:
        count = getattr(self.config, study).shards
        return [f"{index}of{count}" for index in range(1, count + 1)]

    def tables(self, study: str, *names: str) -> dict[str, list[str]]:
        """A study's aggregates, claims and examples, each as Parquet and CSV."""
        stems = {name: f"tables/{name}" for name in (*names, "claims")} | {"examples": "examples"}
        return {
            name: [f"{self.results}/{study}/{stem}.{form}" for form in ("parquet", "csv")]
            for name, stem in stems.items()
        }

    def models_in_use(self) -> list[str]:
        studies = [study for study in self.config.studies if study != "logic"]
        names = [name for study in studies for name in getattr(self.config, study).models]
        aligner = [self.config.translation.aligner] * ("parser" in self.environments_in_use())
        return list(dict.fromkeys(names + aligner))

    def resolved_config(self) -> dict[str, Any]:
        """Every setting, less the models and studies that the run does not use."""
        unused = set(STUDIES) - set(self.config.studies)
        models = {name: self.config.models[name].model_dump() for name in self.models_in_use()}
        return self.config.model_dump(exclude=unused) | {"models": models}

    def environments_in_use(self) -> list[str]:
        translation, translates = self.config.translation, "translation" in self.config.studies
        optional = {"comet": translation.comet, "parser": translation.ted}
        return ["analysis", "model", *(name for name, on in optional.items() if on and translates)]

    def model(self, wildcards: Any) -> Model:
        return self.config.models[wildcards.model]

    def model_params(self) -> dict[str, Any]:
        return {
            "device": self.config.device,
            "dtype": lambda wildcards: self.model(wildcards).dtype,
            "max_items": lambda wildcards: self.model(wildcards).max_items,
        }

    def model_source(self, wildcards: Any) -> dict[str, Any]:
        """For a folder, its files' sizes and times stand in for a revision."""
        model = self.model(wildcards)
        folder = Path(model.id).expanduser()
        if not folder.is_dir():
            return {"id": model.id, "revision": model.revision}
        files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(folder.iterdir())]
        return {"id": model.id, "revision": hashlib.sha256(repr(files).encode()).hexdigest()[:12]}

    def model_resources(self, billions: float | None = None, hours: float = 4) -> dict[str, Any]:
        """Memory and time follow the model's size, and grow with each retry."""
        on_gpu = self.config.device == "cuda"

        def weights_gb(wildcards: Any) -> float:
            if billions is not None:
                return 4 * billions
            model = self.model(wildcards)
            return model.parameters * (2 if model.dtype in ("bfloat16", "float16") else 4)

        def gpus(wildcards: Any) -> int:
            needed = OVERHEAD * weights_gb(wildcards) / self.config.gpu_memory_gb
            return math.ceil(needed) if on_gpu else 0

        def memory_mb(wildcards: Any) -> float:
            working = WORKING_GB + (self.config.memory_gb or 0)
            return 1000 * (OVERHEAD * weights_gb(wildcards) + working)

        return {
            "gpu": gpus,
            "mem_mb": _growing(memory_mb),
            "runtime": _growing(lambda wildcards: 60 * hours * (1 + weights_gb(wildcards) / 20)),
        }

    @staticmethod
    def analysis_resources(memory_gb: float = 8) -> dict[str, Any]:
        return {"mem_mb": _growing(lambda _: 1000 * memory_gb), "runtime": _growing(lambda _: 120)}


def _growing(first_try: Callable[[Any], float]) -> Callable[[Any, int], int]:
    return lambda wildcards, attempt: round(first_try(wildcards) * (1 + attempt) / 2)
