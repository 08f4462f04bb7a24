"""Checks that an optional metric can run, made before the long jobs that lead up to it."""

from importlib.util import find_spec
from pathlib import Path

from twinlens.errors import TwinlensError
from twinlens.models.hub import download


def check_comet() -> None:
    """For a run without conda."""
    if not find_spec("comet"):
        raise TwinlensError(
            "COMET needs its own environment. Add `--sdm conda` (`make run SDM=conda`), "
            "or set `translation.comet` to false."
        )


def check_comet_model(name: str, allow_pickle: bool) -> None:
    """The checkpoint must be allowed, and within reach."""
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


def check_parsers(parsers: set[str], environments: Path | None) -> None:
    """Each is a folder, or a package in the environment that ΔTED will run in."""
    for name in sorted({"spacy", "apted", *parsers}):
        if Path(name).is_dir():
            continue
        found = (
            name in (environments / "parser.yaml").read_text() if environments else find_spec(name)
        )
        if not found:
            raise TwinlensError(
                f"ΔTED needs {name}. Use `--sdm conda` (`make run SDM=conda`) with the parsers "
                "in envs/parser.yaml, or install it, or set `translation.ted` to false."
            )
