"""Starting the workflow from any folder."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import twinlens


def workflow_root() -> Path:
    """The folder of the Snakefile, in the wheel or else in the checkout."""
    package = Path(twinlens.__file__).parent
    bundle = package / "_bundle"
    return (bundle if bundle.exists() else package.parents[1]).resolve()


def snakemake_command(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, in which jobs find this very Python."""
    snakefile = str(workflow_root() / "Snakefile")
    # In a clone the default profile says to redo the jobs that a crash left unfinished.
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile, "--rerun-incomplete"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return [*command, *arguments], os.environ | {"PATH": path}


def run_workflow(arguments: Sequence[str]) -> NoReturn:
    """Hand this process over to Snakemake."""
    os.execve(sys.executable, *snakemake_command(arguments))
