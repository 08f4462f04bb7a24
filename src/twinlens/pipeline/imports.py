"""Which files of the package a script can run, found by reading it."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import twinlens

PACKAGE = Path(twinlens.__file__).parent
DATA_SUFFIXES = (".css", ".html", ".js", ".yaml")
FINDS_DATA = {"__file__", "PackageLoader"}


def reached_files(script: Path, study: str = "*", skip: frozenset[Path] = frozenset()) -> set[Path]:
    """The script, the modules that it imports at any depth, and the data files beside them.

    In a name that is put together as it runs, `study` stands for the part that varies.
    """
    reached: set[Path] = set()
    waiting = [script]
    while waiting:
        path = waiting.pop()
        if path in reached or path in skip:
            continue
        reached.add(path)
        # The package's own `__init__` only says where its public calls live.
        if path.suffix == ".py" and path != PACKAGE / "__init__.py":
            for name in imports(path):
                waiting += _files_of(name.replace("*", study) if ".*." in name else name)
            waiting += _data_files(path)
    return reached


@cache
def imports(path: Path) -> set[str]:
    """The dotted names that a file imports, or reaches through an imported package."""
    names = set()
    bound = {}  # what each imported name stands for
    for node in ast.walk(tree(path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                names.add(alias.name)
                top = alias.name.split(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            module = _absolute(node, path)
            for alias in node.names:
                names.add(f"{module}.{alias.name}")
                bound[alias.asname or alias.name] = f"{module}.{alias.name}"
    for node in ast.walk(tree(path)):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in bound and all(part.isidentifier() for part in rest.split(".")):
                names.add(f"{bound[first]}.{rest}")
        elif isinstance(node, ast.Call) and node.args:
            function = ast.unparse(node.func).split(".")[-1]
            if function in ("import_module", "__import__"):
                names.add(_pattern(node.args[0]))
            elif function == "getattr" and bound.get(ast.unparse(node.args[0])) == "twinlens":
                names.add(f"twinlens.{_pattern(node.args[1])}")
    return names


@cache
def tree(path: Path) -> ast.Module:
    """A file's syntax tree. It is shared, so leave it unchanged."""
    return ast.parse(path.read_bytes())


def _absolute(node: ast.ImportFrom, path: Path) -> str:
    if not node.level:
        return str(node.module)
    package = path.parents[node.level - 1].relative_to(PACKAGE.parent)
    return ".".join([*package.parts, *filter(None, [node.module])])


def _pattern(node: ast.expr) -> str:
    """A string as written, with a star for whatever is computed."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_pattern, node.values))
    return str(node.value) if isinstance(node, ast.Constant) else "*"


@cache
def _files_of(name: str) -> list[Path]:
    """Every module that Python runs on its way to a dotted name."""
    top, *parts = name.split(".")
    if top != "twinlens":
        return []
    homes = twinlens._HOMES
    if parts == ["*"]:
        return [file for call in homes for file in _files_of(f"twinlens.{call}")]
    if parts and parts[0] in homes:
        parts = homes[parts[0]].split(".")
    return [file for depth in range(len(parts)) for file in _modules("/".join(parts[: depth + 1]))]


def _modules(pattern: str) -> Iterator[Path]:
    yield from PACKAGE.glob(f"{pattern}.py")
    yield from PACKAGE.glob(f"{pattern}/__init__.py")


@cache
def _data_files(path: Path) -> list[Path]:
    """A module that looks up its own folder may read any template or text under it."""
    words = {
        getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree(path))
    }
    if not words & FINDS_DATA:
        return []
    return [file for file in path.parent.rglob("*") if file.suffix in DATA_SUFFIXES]
