"""What the rules ask of the config: studies, paths, shards, environments and resources."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinlens.datasets.sources import Sources
from twinlens.pipeline.code import fingerprint
from twinlens.pipeline.config import resolve_config
from twinlens.pipeline.schema import study_type
from twinlens.studies.registry import STUDIES
from twinlens.studies.settings import Model
from twinlens.studies.texts import texts_of

WORKING_GB = 5  # Python, torch and a batch, beside the weights
OVERHEAD = 1.3


class Plan:
    """One run. Making it checks the config, so that a fault stops the run before any job."""

    def __init__(self, given: dict[str, Any], root: Path) -> None:
        self.root = root
        self.config = config = resolve_config(given, root / "config")
        self.results = f"results/{config.run}"
        self.sources = Sources(
            Path(config.downloads).expanduser(),
            Path(config.mirror).expanduser() if config.mirror else None,
            config.samples,
            {name: source.model_dump() for name, source in config.datasets.items()},
        )
        self.studies = {name: study_type(name)(config, self.sources) for name in STUDIES}
        self.chosen = [self.studies[name] for name in config.studies]
        for study in self.chosen:
            study.check()

    def check_tools(self, rules: set[str], in_conda: bool) -> None:
        """Refuse to start if one of the rules to be run could not finish."""
        for study in self.studies.values():
            study.check_tools(rules, self.root / "envs" if in_conda else None)

    def code(self, script: str, study: str = "*") -> str:
        """`study` narrows a script that serves all of them."""
        return fingerprint(self.root / "scripts" / f"{script}.py", study)

    def env(self, name: str) -> str:
        if name == "model":
            name = "model-cuda" if self.config.device == "cuda" else "model-cpu"
        return str(self.root / "envs" / f"{name}.yaml")

    def log(self, name: str) -> str:
        return f"{self.results}/logs/{name}.log"

    def benchmark(self, name: str) -> str:
        return f"{self.results}/benchmarks/{name}.tsv"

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

    def data_files(self) -> list[Path]:
        groups = [
            group
            for study in self.chosen
            for named in study.data_files()
            for group in named.values()
        ]
        lists = [group if isinstance(group, list) else [group] for group in groups]
        return sorted({file for files in lists for file in files})

    def models_in_use(self) -> list[str]:
        return list(dict.fromkeys(name for study in self.chosen for name in study.models()))

    def environments_in_use(self) -> list[str]:
        optional = [name for study in self.chosen for name in study.environments()]
        return ["analysis", "model", *optional]

    def claims(self) -> dict[str, dict[str, Any]]:
        """The claims that the chosen studies test, as the scorecard takes them."""
        return {name: claim for study in self.chosen for name, claim in study.claims().items()}

    def captions(self) -> dict[str, dict[str, Any]]:
        """By the rule that draws the figures, for Snakemake's own report."""
        return {f"draw_{name}": texts_of(name)["figures"] for name in STUDIES}

    def resolved_config(self) -> dict[str, Any]:
        """Every setting, less the models and studies that the run does not use."""
        unused = set(STUDIES) - set(self.config.studies)
        models = {name: self.config.models[name].model_dump() for name in self.models_in_use()}
        return self.config.model_dump(exclude=unused) | {"models": models}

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
