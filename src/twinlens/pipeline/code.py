"""A fingerprint of the code that shapes a job's result, so that an edit reruns what it changes."""

import ast
import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from twinlens.pipeline.imports import PACKAGE, reached_files

# These decide how a job runs and reports, and never what it computes.
PLUMBING = frozenset(
    PACKAGE / name
    for name in (
        "__init__.py",
        "errors.py",
        "files.py",
        "progress.py",
        "tables/versions.py",
        "pipeline/damage.py",
        "pipeline/gpus.py",
        "pipeline/hardware.py",
        "pipeline/messages.py",
        "pipeline/running.py",
    )
)
MESSAGES = ("warn", "log.debug", "log.info", "log.warning", "log.error")


def fingerprint(script: Path, study: str = "*") -> str:
    """Changes with the code that a script reaches, but not with its wording or its plumbing."""
    files = reached_files(script, study, PLUMBING)
    files |= reached_files(PACKAGE / "pipeline/job.py", study, PLUMBING)  # reads and writes for it
    digests = sorted(_digest(path) for path in files)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def isolated_import_path(folder: Path) -> Path:
    """A folder that holds this package alone, so jobs import it without its neighbours."""
    home = folder.absolute() / hashlib.sha256(bytes(PACKAGE)).hexdigest()[:8]
    home.mkdir(parents=True, exist_ok=True)
    for name, target in (("twinlens", "."), ("sitecustomize.py", "pipeline/startup.py")):
        with suppress(FileExistsError):
            (home / name).symlink_to(PACKAGE / target)
    return home


@cache
def _digest(path: Path) -> str:
    content = path.read_bytes()
    if path.suffix == ".py":
        content = ast.dump(_WithoutWording().visit(ast.parse(content))).encode()
    return hashlib.sha256(content).hexdigest()


class _WithoutWording(ast.NodeTransformer):
    """Drops docstrings, and the text of errors, warnings and log lines."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        is_message = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in MESSAGES
        return None if is_message or isinstance(node.value, ast.Constant) else node

    def visit_Raise(self, node: ast.Raise) -> Any:
        return ast.Raise(node.exc.func) if isinstance(node.exc, ast.Call) else node
