"""Checks that an optional metric can run, made before the long jobs that lead up to it."""

from importlib.util import find_spec
from pathlib import Path

from twinlens.errors import TwinlensError
from twinlens.models.hub import download
from twinlens.pipeline.plan import Plan


def check_metrics(plan: Plan, rules: set[str], in_conda: bool) -> None:
    settings = plan.config.translation
    if "score_comet" in rules and not in_conda and not find_spec("comet"):
        raise TwinlensError(
            "COMET needs its own environment. Add `--sdm conda` (`make run SDM=conda`), "
            "or set `translation.comet` to false."
        )
    if "fetch_comet" in rules:
        _check_comet_model(settings.comet_model, plan.config.allow_pickle)
    if "score_ted" in rules:
        directions = [d for name, d in plan.data.directions.items() if plan.data.takes_ted(name)]
        wanted = {"spacy", "apted", *(name for d in directions for name in plan.data.parsers(d))}
        listed = Path(plan.env("parser")).read_text()
        for name in sorted(name for name in wanted if not Path(name).is_dir()):
            if name not in listed if in_conda else not find_spec(name):
                raise TwinlensError(
                    f"ΔTED needs {name}. Use `--sdm conda` (`make run SDM=conda`) with the parsers "
                    "in envs/parser.yaml, or install it, or set `translation.ted` to false."
                )


def _check_comet_model(name: str, allow_pickle: bool) -> None:
    if not allow_pickle:
        raise TwinlensError(
            "COMET's checkpoints are pickles, which can run code when loaded. If you trust "
            f"{name}, set allow_pickle=true. Otherwise set `translation.comet` to false."
        )
    if not (Path(name) / "checkpoints" / "model.ckpt").exists():
        try:
            download(name, None, ["hparams.yaml"])
        except TwinlensError as error:
            raise TwinlensError(
                f"{error} Set `translation.comet_model` to a folder that holds "
                "checkpoints/model.ckpt, or `translation.comet` to false."
            ) from error
