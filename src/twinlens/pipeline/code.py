"""Which library code a script runs, since Snakemake watches only the script itself."""

import ast
import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import twinlens

PACKAGE = Path(twinlens.__file__).parent
DATA_FILES = (".css", ".html", ".js", ".yaml")


def fingerprint(script: Path) -> str:
    """Changes with any code that the script reaches, but not with comments or formatting."""
    digests = sorted(_digest(path) for path in reached_files(script))
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def reached_files(script: Path) -> set[Path]:
    """The script, the modules that it imports at any depth, and the data files that they name."""
    reached, waiting = set(), [script]
    while waiting:
        if (path := waiting.pop()) in reached:
            continue
        reached.add(path)
        if path.suffix == ".py":
            inside = [name.split(".")[1:] for name in imports(path) if name.startswith("twinlens.")]
            modules = [PACKAGE.joinpath(*parts).with_suffix(".py") for parts in inside]
            waiting += [file for file in (*modules, *_named_files(path)) if file.is_file()]
    return reached


@cache
def imports(path: Path) -> set[str]:
    names = set()
    for node in ast.walk(_tree(path)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def isolated_import_path(folder: Path) -> Path:
    """A folder that holds this package alone, so jobs import it without its neighbours."""
    home = folder.absolute() / hashlib.sha256(bytes(PACKAGE)).hexdigest()[:8]
    home.mkdir(parents=True, exist_ok=True)
    for name, target in (("twinlens", "."), ("sitecustomize.py", "pipeline/startup.py")):
        with suppress(FileExistsError):
            (home / name).symlink_to(PACKAGE / target)
    return home


@cache
def _named_files(path: Path) -> list[Path]:
    values = (node.value for node in ast.walk(_tree(path)) if isinstance(node, ast.Constant))
    return [path.parent / v for v in values if isinstance(v, str) and v.endswith(DATA_FILES)]


@cache
def _digest(path: Path) -> str:
    content = ast.unparse(_tree(path)).encode() if path.suffix == ".py" else path.read_bytes()
    return hashlib.sha256(content).hexdigest()


@cache
def _tree(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())
