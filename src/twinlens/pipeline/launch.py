"""Starting the workflow from any folder."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import twinlens
from twinlens.errors import TwinlensError


def workflow_root() -> Path:
    """The folder of `workflow`, `scripts`, `envs` and `config`, in the wheel or the checkout."""
    package = Path(twinlens.__file__).parent
    bundle = package / "_bundle"
    return (bundle if bundle.exists() else package.parents[1]).resolve()


def snakemake_command(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, in which jobs find this very Python."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    for path in filter(Path.is_file, parser.parse_known_args(arguments)[0].configfile):
        check_encoding(path)

    snakefile = str(workflow_root() / "workflow/Snakefile")
    # In a clone the default profile says to redo the jobs that a crash left unfinished.
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile, "--rerun-incomplete"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return [*command, *arguments], os.environ | {"PATH": path}


def check_encoding(config: Path) -> Path:
    """Snakemake reads only UTF-8, and answers anything else with a traceback."""
    content = config.read_bytes()
    try:
        is_utf8 = "\0" not in content.decode()
    except UnicodeDecodeError:
        is_utf8 = False
    if not is_utf8:
        found = "UTF-16" if b"\0" in content else "another encoding"
        raise TwinlensError(f"{config} is in {found}. Save it as UTF-8.")
    return config


def run_workflow(arguments: Sequence[str]) -> NoReturn:
    """Hand this process over to Snakemake."""
    os.execve(sys.executable, *snakemake_command(arguments))
