"""`twinlens run`: the workflow, from an installed package or from a checkout."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import twinlens


def run_workflow(arguments: list[str]) -> NoReturn:
    """Hand this process over to Snakemake."""
    package = Path(twinlens.__file__).parent
    bundle = package / "_bundle"
    root = bundle if bundle.exists() else package.parents[1]
    snakefile = root.resolve() / "Snakefile"
    # Jobs call `python`, which must be this one even if its environment was never activated.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(snakefile)]
    os.execv(sys.executable, [*command, *arguments])
