"""The manual's links lead somewhere, and its examples run as they are written."""

import re
from pathlib import Path

import pytest
import world

from twinlens.lenses.decoder.families import FAMILIES as ENCODER_DECODERS
from twinlens.lenses.ffn.parts.families import FAMILIES
from twinlens.models.logic_transformer import LogicConfig

PAGES = [world.ROOT / "README.md", world.ROOT / "config/README.md", *world.ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (world.ROOT / page).read_text(), re.DOTALL):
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
