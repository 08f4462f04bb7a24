"""Config, resources and environments, without running Snakemake."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from pydantic import BaseModel
from world import ROOT

from twinlens import TwinlensError
from twinlens.pipeline import schema
from twinlens.pipeline.code import imports, isolated_import_path, reached_files
from twinlens.pipeline.config import resolve_config
from twinlens.pipeline.gpus import own_gpus
from twinlens.pipeline.plan import Plan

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


def resolve(**given):
    return resolve_config(given, ROOT / "config")


def test_a_users_list_replaces_the_presets_and_ids_get_safe_names():
    config = resolve(preset="paper", ffn={"models": ["Some Owner/my.model", "Qwen/Qwen2.5-14B"]})
    assert config.ffn.models == ["Some-Owner-my.model", "qwen2.5-14b"]
    assert (config.run, config.ffn.keys) == ("paper", "raw")


def test_values_as_the_command_line_gives_them():
    config = resolve(
        studies="ffn,speech",
        run=2026,
        ffn={"k": "5", "translation": ["French", "FR", "deu"]},
        speech=None,
    )
    assert (config.studies, config.run, config.ffn.k) == (["ffn", "speech"], "2026", 5)
    assert config.ffn.translation == ["fr", "de"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"preset": "papers"}, "Did you mean 'paper'"),
        ({"Mirror": "x"}, "Unknown key 'Mirror'. Did you mean 'mirror'"),
        (
            {"logic": {"training": {"epoch": 1}}},
            "logic.training: Unknown key 'epoch'. Did you mean 'epochs'",
        ),
        ({"studies": ["capital"]}, "Did you mean 'capitals'"),
        ({"datasets": {"flore": {}}}, "Did you mean 'flores'"),
        ({"capitals": {"models": ["flan-t5-larg"]}}, "Did you mean 'flan-t5-large'"),
        ({"ffn": {"k": 0}}, "ffn.k: Input should be greater than 0"),
        ({"logic": {"longest": 40}}, "less than or equal to 35"),
        ({"translation": {"directions": ["en>fr"]}}, "like 'en-fr'"),
        ({"speech": {"languages": ["Frnch"]}}, "not a language"),
        ({"run": "../up"}, "run: "),
        ({"run": "reference"}, "results/reference"),
        ({"mirror": "nowhere"}, "not a folder"),
        ({"ffn": {"translation": [], "cloze": []}}, "ffn has nothing to run"),
    ],
)
def test_bad_config_is_named(given, message):
    with pytest.raises(TwinlensError, match=re.escape(message)):
        resolve(**given)


def test_every_key_is_documented():
    manual = (ROOT / "config/README.md").read_text()
    sections = [
        value
        for value in vars(schema).values()
        if isinstance(value, type) and issubclass(value, BaseModel)
    ]
    keys = {key for section in sections for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", manual)} == set()


def test_resources_follow_the_model_and_grow_on_retry():
    resources = Plan({"preset": "paper", "gpu_memory_gb": 24}, ROOT).model_resources()
    small, large = (SimpleNamespace(model=name) for name in ("whisper-base", "qwen2.5-14b"))
    assert (resources["gpu"](small), resources["gpu"](large)) == (1, 2)
    assert (
        resources["mem_mb"](small, 1)
        < 29_600
        < resources["mem_mb"](large, 1)
        < resources["mem_mb"](large, 2)
    )
    assert Plan({"preset": "paper"}, ROOT).env("model").endswith("model-cuda.yaml")
    assert Plan({}, ROOT).model_resources()["gpu"](large) == 0


def test_jobs_get_different_gpus(tmp_path, monkeypatch):
    def claim(count):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
        return own_gpus(count, tmp_path)

    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with claim(2):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"
        with pytest.raises(TwinlensError, match="1 of the 3 visible"), claim(2):
            pass
        with claim(1):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"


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


@pytest.mark.parametrize(("environment", "script"), RULES)
def test_an_environment_holds_all_that_its_rule_imports(environment, script):
    files = [path for path in reached_files(ROOT / script) if path.suffix == ".py"]
    modules = {name.split(".")[0] for path in files for name in imports(path)}
    needed = {
        PACKAGE_OF.get(name, name) for name in modules - {*sys.stdlib_module_names, "twinlens"}
    }
    for name in ("model-cpu", "model-cuda") if environment == "model" else [environment]:
        conda, pip = dependencies(name)
        assert needed <= {
            re.split("[= ]+", entry)[0].replace("pytorch-cpu", "torch") for entry in conda + pip
        }


def test_every_script_has_a_rule_and_analysis_has_no_torch():
    assert {ROOT / script for _, script in RULES} == set(ROOT.glob("scripts/*.py"))
    for name in ("analysis", "parser"):
        assert "torch" not in (ROOT / f"envs/{name}.linux-64.pin.txt").read_text()


@pytest.mark.parametrize(
    "script",
    [
        "extract_ffn",
        "train_logic",
        "decode_capitals",
        "decode_speech",
        "decode_translation",
        "sample_words",
        "sample_clips",
    ],
)
def test_no_metric_or_figure_feeds_a_long_job(script):
    reached = reached_files(ROOT / f"scripts/{script}.py")
    assert not {path.parent.name for path in reached} & {"metrics", "figures", "report"}
    assert not {path.stem for path in reached} & {"stages", "scoring", "reading"}


def test_a_job_cannot_import_the_launchers_packages(tmp_path):
    (tmp_path / "stray.py").touch()
    script = f"import sys; sys.path.append({str(tmp_path)!r}); __real_file__ = 1; import stray"
    path = {"PYTHONPATH": str(isolated_import_path(tmp_path / "links"))}
    job = subprocess.run([sys.executable, "-c", script], env=path, capture_output=True, text=True)
    assert "No module named 'stray'" in job.stderr


def test_importing_the_package_loads_neither_torch_nor_snakemake():
    program = "import sys, twinlens; print({'torch', 'snakemake'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
