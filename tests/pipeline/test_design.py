"""Rules of the design that can be read off the source."""

import ast

import pytest
from world import ROOT

from twinlens.pipeline.fingerprint import PACKAGE
from twinlens.studies.registry import STUDIES

# A part may import those of lower levels. `pipeline` is below `cli`, which starts it.
LEVELS = ["errors", "limits progress", "arguments files", "text", "tables", "datasets", "models"]
LEVELS += ["decoder", "lm", "ffn", "metrics", "causes", "views loading", "studies", "pipeline"]
LEVELS += ["workbench", "cli", "__main__"]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts.split()}
SOURCES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imported(path):
    names = []
    for node in ast.walk(tree(path)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return [name.split(".")[1:] for name in names if name.startswith("twinlens.")]


def tree(path):
    return ast.parse(path.read_bytes())


def test_imports_point_one_way():
    upward = {
        (str(path.relative_to(PACKAGE)), part)
        for path in SOURCES
        for part, *_ in imported(path)
        if LEVEL_OF.get(part, 0) > LEVEL_OF[path.relative_to(PACKAGE).with_suffix("").parts[0]]
    }
    assert upward == set()


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_is_one_folder_and_one_rules_file(study):
    folder = PACKAGE / "studies" / study
    held = {path.name for path in folder.iterdir()}
    assert {"study.py", "summary.py", "figures.py", "texts.yaml"} <= held
    assert (ROOT / f"workflow/rules/{study}.smk").exists()
    parts = {
        part
        for path in folder.glob("*.py")
        for name in imported(path)
        for part in name[1:2]
        if name[0] == "studies"
    }
    assert parts & set(STUDIES) <= {study}


def test_every_join_names_and_validates_its_keys():
    loose = []
    for path in [*SOURCES, *ROOT.glob("scripts/*.py")]:
        for node in ast.walk(tree(path)):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "merge":
                given = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
                is_keyed = given.keys() & {"on", "left_on"} and "validate" in given
                if not is_keyed and given.get("how") != "'cross'":
                    loose.append(f"{path.name}:{node.lineno}")
    assert loose == []
