"""The manual's links lead somewhere, and its examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import world
from twinlens.decoder.families import FAMILIES as ENCODER_DECODERS
from twinlens.lm.families import FAMILIES

from twinlens.models.logic_transformer import LogicConfig

PAGES = [world.ROOT / "README.md", world.ROOT / "config/README.md", *world.ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (world.ROOT / page).read_text(), re.DOTALL)


def run_in_shell(commands):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-e", "-c", commands], env=os.environ | {"PATH": path}, check=True)


def run_examples(page):
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    return names


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_architecture_is_listed():
    listed = set(re.findall(r"`([\w-]+)`", (world.ROOT / "docs/models.md").read_text()))
    assert {*FAMILIES, *ENCODER_DECODERS} - listed == {LogicConfig.model_type}


@pytest.mark.hub
class TestExamples:
    @pytest.fixture(autouse=True)
    def in_an_empty_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    @pytest.mark.parametrize(
        ("page", "written"),
        [
            ("README.md", "paris.png"),
            ("docs/usage.md", "ffn.parquet"),
            ("docs/report.md", "readings.png"),
        ],
    )
    def test_a_page_writes_its_file(self, page, written):
        run_examples(page)
        assert Path(written).stat().st_size > 1000

    def test_gpt2_recalls_paris(self):
        names = run_examples("docs/ffn-lens.md")
        table, harm = names["table"], names["harm"].iloc[0]
        assert table["contribution"].idxmax() == 10
        assert " France" in table["tokens"].sum()
        assert harm["logit_after"] - harm["contrast_logit_after"] == pytest.approx(1.5, abs=0.05)
        assert (harm["prediction_token"], harm["random_prediction_token"]) == (" London", " Paris")
        assert set(names["chain"].query("step == 1")["layer"]) == {10}

    def test_tuning_lifts_every_inner_layer(self, tmp_path):
        world.run(tmp_path, {}, "results/quick/translation/fit_items/en-fr.parquet")
        names = run_examples("docs/decoder-lens.md")
        raw, tuned = (
            names[lens].groupby("layer")["reference_logprob"].mean() for lens in ("raw", "tuned")
        )
        assert (tuned > raw).tolist() == [True] * 8 + [False]

    def test_the_commands_write_their_files(self):
        Path("src").symlink_to(world.ROOT / "src")
        run_in_shell("".join(blocks("docs/usage.md", "sh")[:2]))
        written = {"paris.parquet", "paris.png", "chain.pdf", "house.csv", "house.html"}
        assert written <= {file.name for file in Path().iterdir()}

    def test_a_task_of_ones_own(self):
        for kind in ("csv", "yaml"):
            Path(f"quiz.{kind}").write_text(blocks("docs/workflow.md", kind)[0])
        run_in_shell("twinlens run --cores 2 --configfile quiz.yaml")
        table = run_examples("docs/workflow.md")["table"]
        assert table.drop_duplicates("item")["kind"].tolist() == ["who", "who", "where", "where"]
        assert len(pd.read_csv("results/quiz/tasks/tables/differences.csv")) > 0
