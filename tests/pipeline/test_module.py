"""twinlens as a module of a user's workflow, from a URL, a git tag or the installed package."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import world
from world import ROOT, jobs

from twinlens import TwinlensError
from twinlens.pipeline.config import our_part

# As `snakedeploy deploy-workflow` writes it.
DEPLOYED = """
configfile: "config/config.yaml"

module twinlens:
    snakefile: {source}
    config: config

use rule * from twinlens
"""
HOST = """
from twinlens.pipeline.launch import workflow_root

configfile: "config/config.yaml"
shell.prefix("export GREETING=hello; ")

onstart:
    print("the host starts with", sorted(config))

rule all:
    input: "count.txt"

module twinlens:
    snakefile: {source}
    config: config
    prefix: "lenses"

use rule * from twinlens as twinlens_*

rule count:
    input: rules.twinlens_ask_capitals.output
    output: "count.txt"
    script: "count.py"

use rule ask_capitals from twinlens as twinlens_ask_capitals with:
    priority: 1
"""
COUNT = """
import os, neighbour
open(snakemake.output[0], "w").write(f"{os.environ['GREETING']} {snakemake.config['genome']}")
"""
GITHUB = 'github("someone/twinlens", path="workflow/Snakefile", tag="v1")'


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A tagged repository that holds the workflow."""
    folder = tmp_path_factory.mktemp("host") / "someone/twinlens"
    for name in ("workflow", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ("init", "add .", "commit -m First", "tag v1"):
        subprocess.run(["git", *author, *command.split()], cwd=folder, check=True)
    return folder


@pytest.fixture
def snakemake(tmp_path, published):
    """Runs a Snakefile in a folder with a deployed config. Git is kept to the local repository."""
    shutil.copytree(ROOT / "config", tmp_path / "config")
    (tmp_path / "workflow").mkdir()
    environment = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "1",
        "GITHUB_TOKEN": "",
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{published.parents[1]}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }

    def run(snakefile, source, *arguments, succeeds=True):
        (tmp_path / "workflow/Snakefile").write_text(snakefile.format(source=source))
        command = [sys.executable, "-m", "snakemake", "--cores", "1", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_a_deployed_workflow_plans_the_whole_run_with_its_own_models(tmp_path, snakemake):
    with (tmp_path / "config/models.yaml").open("a") as models:
        models.write("mine: {id: someone/model}\n")
    (tmp_path / "config/config.yaml").write_text("genome: hg38\ncapitals: {models: [mine]}")
    printed = snakemake(DEPLOYED, GITHUB, "-n")
    assert "results/quick/capitals/mine/" in printed
    assert jobs(printed)["build_report"] == 1


def test_a_git_checkout_passes_snakemakes_lint(tmp_path, published, snakemake):
    (tmp_path / "checkout").symlink_to(published)
    source = 'gitfile("checkout", path="workflow/Snakefile", tag="v1")'
    assert "good condition" in snakemake(DEPLOYED, source, "--lint")


def test_from_a_url_it_runs_under_a_prefix_and_leaves_its_host_alone(
    tmp_path, published, snakemake
):
    world.write_mirror(tmp_path / "data")
    (tmp_path / "workflow/count.py").write_text(COUNT)
    (tmp_path / "workflow/neighbour.py").touch()
    config = "{genome: hg38, samples: sheet.tsv, twinlens: {studies: capitals, mirror: data}}"
    (tmp_path / "config/config.yaml").write_text(config)
    with world.serving(published) as url:
        printed = snakemake(HOST, f'"{url}/workflow/Snakefile"')
    assert "the host starts with ['genome', 'samples', 'twinlens']" in printed
    assert (tmp_path / "count.txt").read_text() == "hello hg38"
    assert len(pd.read_parquet(tmp_path / "lenses/results/quick/capitals/items.parquet")) == 4 * 2
    assert not (tmp_path / "results").exists()


def test_the_installed_package_refuses_a_doomed_run_under_other_rule_names(tmp_path, snakemake):
    (tmp_path / "config/config.yaml").write_text("{studies: translation, translation: {comet: on}}")
    source = 'workflow_root() / "workflow/Snakefile"'
    printed = snakemake(HOST, source, "twinlens_all", succeeds=False)
    assert "COMET needs its own environment" in printed
    assert not list(tmp_path.glob("lenses/**/*.parquet"))


def test_another_version_than_the_installed_is_refused(tmp_path, published, snakemake):
    older = shutil.copytree(published, tmp_path / "older")
    (older / "scripts/draw.py").write_text("import matplotlib")
    with world.serving(older) as url:
        printed = snakemake(DEPLOYED, f'"{url}/workflow/Snakefile"', "-n", succeeds=False)
    assert "not one version: scripts/draw.py differs" in printed


def test_a_hosts_keys_pass_and_a_mistyped_one_of_ours_does_not():
    assert our_part({"genome": "hg38", "units": "units.tsv", "seed": 1}) == {"seed": 1}
    for typed, meant in (("devise", "device"), ("Mirror", "mirror"), ("fnn", "ffn")):
        with pytest.raises(TwinlensError, match=f"Did you mean '{meant}'"):
            our_part({typed: "x"})
