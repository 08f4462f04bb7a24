"""Each conda environment holds what its rules import, and a job sees no other packages."""

import ast
import re
import subprocess
import sys

import pytest
import yaml
from world import ROOT

from twinlens.pipeline.code import isolated_import_path
from twinlens.pipeline.imports import PACKAGE, reached_files, tree
from twinlens.studies.registry import STUDIES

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
# Imported inside a function, which no job in these environments calls.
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


def third_party_imports(path):
    nodes = list(ast.walk(tree(path)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.split(".")[0] for name in names} - {*sys.stdlib_module_names, "twinlens"}


@pytest.mark.parametrize(("environment", "script"), sorted(set(RULES)))
def test_an_environment_holds_all_that_its_rule_imports(environment, script):
    reached = set().union(*(reached_files(ROOT / script, study) for study in STUDIES))
    files = [path for path in reached if path.suffix == ".py"]
    modules = set().union(*map(third_party_imports, files))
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


LONG_JOBS = ["extract_ffn", "train_logic", "sample_words", "sample_clips"]
LONG_JOBS += ["decode_capitals", "decode_speech", "decode_translation"]


@pytest.mark.parametrize("script", LONG_JOBS)
def test_no_metric_or_figure_feeds_a_long_job(script):
    reached = reached_files(ROOT / f"scripts/{script}.py") - {ROOT / f"scripts/{script}.py"}
    assert not {path.relative_to(PACKAGE).parts[0] for path in reached} & {"metrics", "views"}
    assert not {path.stem for path in reached} & {"stages", "scoring", "summary", "figures"}


def test_a_job_cannot_import_the_launchers_packages(tmp_path):
    (tmp_path / "stray.py").touch()
    script = f"import sys; sys.path.append({str(tmp_path)!r}); __real_file__ = 1; import stray"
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
