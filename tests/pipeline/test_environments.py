"""Each conda environment holds what its rules import, and a job sees no other packages."""

import ast
import re
import subprocess
import sys
from functools import cache

import pytest
import yaml
from world import ROOT

from twinlens.pipeline.fingerprint import PACKAGE, reached
from twinlens.pipeline.internals import isolated_import_path

RULES = re.findall(
    r'(?s)plan\.env\("(\w+)"\).*?script:\s+"\.\./\.\./(.*?)"',
    "".join(path.read_text() for path in sorted(ROOT.glob("workflow/rules/*.smk"))),
)
PACKAGE_OF = {
    "comet": "unbabel-comet",
    "matplotlib": "matplotlib-base",
    "seaborn": "seaborn-base",
    "sklearn": "scikit-learn",
    "soundfile": "pysoundfile",
    "yaml": "pyyaml",
}
# What comes with another package, as the pin files show. torch needs jinja2.
BROUGHT_ALONG = {"jinja2", "markupsafe", "PIL", "packaging"}
# Used by code that no job in these environments calls.
NEVER_CALLED = {
    "comet": {"openpyxl"},
    "parser": {"openpyxl"},
    "model": {"openpyxl", "bitsandbytes", "torchao"},
}


def dependencies(name):
    entries = yaml.safe_load((ROOT / f"envs/{name}.yaml").read_text())["dependencies"]
    return entries[:-1], entries[-1]["pip"]


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("envs/*.yaml"))])
def test_pin_files_match_their_environment(name):
    conda, pip = dependencies(name)
    pins = (ROOT / f"envs/{name}.linux-64.pin.txt").read_text()
    for package, version, *_ in (re.split("[= ]+", entry) for entry in conda):
        assert f"/{package}-{version}-" in pins
    assert " ".join(pip) in (ROOT / f"envs/{name}.post-deploy.sh").read_text()


@cache
def top_level_imports(path):
    names = []
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [start + alias.name for alias in node.names]
    return names


def libraries_of(script):
    """Those that the code it reaches uses, and those that Python imports on its way there."""
    definitions = reached(script)
    names = {name for definition in definitions for name in definition.uses}
    seen, waiting = set(), {definition.path for definition in definitions}
    while waiting:
        seen |= waiting
        names |= {name for path in waiting for name in top_level_imports(path)}
        own = [name.split(".")[1:] for name in names if name.startswith("twinlens.")]
        stems = {"/".join(parts[: depth + 1]) for parts in own for depth in range(len(parts))}
        files = {PACKAGE / f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py")}
        waiting = {file for file in files - seen if file.exists()}
    libraries = {name.split(".")[0] for name in names}
    return libraries - {*sys.stdlib_module_names, "twinlens", "__main__"}


@pytest.mark.parametrize(("environment", "script"), sorted(set(RULES)))
def test_an_environment_holds_all_that_its_rule_imports(environment, script):
    modules = libraries_of(ROOT / script)
    assert "pandas" in modules
    modules -= BROUGHT_ALONG | NEVER_CALLED.get(environment, set())
    needed = {PACKAGE_OF.get(name, name) for name in modules}
    for path in ROOT.glob(f"envs/{environment}*.yaml"):  # its form for each device
        conda, pip = dependencies(path.stem)
        held = {
            re.split("[= ]+", entry)[0].replace("pytorch-cpu", "torch") for entry in conda + pip
        }
        assert needed - held == set()


def test_every_script_has_a_rule_and_analysis_has_no_torch():
    assert {ROOT / script for _, script in RULES} == set(ROOT.glob("scripts/*.py"))
    for name in ("analysis", "parser"):
        assert "torch" not in (ROOT / f"envs/{name}.linux-64.pin.txt").read_text()


def test_a_job_cannot_import_the_launchers_packages(tmp_path):
    (tmp_path / "stray.py").touch()
    script = (
        f"import sys; sys.path.append({str(tmp_path)!r}); "
        "snakemake = type('Job', (), {'config': ['twinlens_results']}); "
        "__real_file__ = 1; import stray"
    )
    path = {"PYTHONPATH": str(isolated_import_path(tmp_path / "links"))}
    job = subprocess.run([sys.executable, "-c", script], env=path, capture_output=True, text=True)
    assert "No module named 'stray'" in job.stderr


def test_importing_the_package_loads_neither_torch_nor_snakemake():
    program = "import sys, twinlens; print({'torch', 'snakemake'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_the_oldest_transformers_that_is_tested_is_the_environments():
    pins = (ROOT / "envs/model-cpu.linux-64.pin.txt").read_text()
    for line in (ROOT / "tests/oldest.txt").read_text().splitlines()[1:]:
        assert f"/{line.replace('==', '-')}-" in pins
