"""The whole workflow in its pinned environments, with real COMET code and real parsers."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import world

from twinlens.io.tables import write_table

pytestmark = pytest.mark.conda
ENVIRONMENTS = world.ROOT / ".snakemake/conda"  # shared with `make run SDM=conda`
CONDA = "--sdm", "conda", "--conda-prefix", str(ENVIRONMENTS)

# A random head on a tiny random encoder. Its scores mean nothing.
MAKE_COMET = """
import sys, pathlib, pytorch_lightning, sentencepiece, torch, transformers, yaml
from comet.models import RegressionMetric

folder = pathlib.Path(sys.argv[1])
(folder / "checkpoints").mkdir(parents=True)
sentencepiece.SentencePieceTrainer.train(
    input=sys.argv[2], model_prefix=folder / "pieces", vocab_size=60, minloglevel=2
)
tokenizer = transformers.XLMRobertaTokenizerFast(str(folder / "pieces.model"))
tokenizer.save_pretrained(folder / "encoder")
transformers.XLMRobertaConfig(
    vocab_size=80, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
).save_pretrained(folder / "encoder")
model = RegressionMetric(
    pretrained_model=str(folder / "encoder"), hidden_sizes=[8], load_pretrained_weights=False
)
settings = dict(model.hparams) | {"class_identifier": "regression_metric"}
(folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": settings}
checkpoint["pytorch-lightning_version"] = pytorch_lightning.__version__
torch.save(checkpoint, folder / "checkpoints" / "model.ckpt")
"""


def python_with(package):
    [found] = sorted(
        ENVIRONMENTS.glob(f"*/lib/python3.1[0-9]/site-packages/{package}"),
        key=lambda p: p.stat().st_mtime,
    )[-1:]
    return found.parents[3] / "bin/python"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    metrics = {
        "comet": True,
        "comet_model": str(folder / "comet"),
        "ted": True,
        "ted_min_bleu": -1,
        "directions": ["en-fr", "en-xh"],
    }
    models = ["llama-3.1-8b", "qwen2.5-14b", "gemma-3-12b"]
    config = world.changed(
        world.tiny_config(folder), allow_pickle=True, translation=metrics, ffn={"models": models}
    )
    world.run(folder, config, "fetch", *CONDA, "--conda-create-envs-only", HF_HUB_OFFLINE="0")
    text = world.SAMPLES / "flores/fra.devtest"
    subprocess.run([python_with("comet"), "-c", MAKE_COMET, folder / "comet", text], check=True)
    output = world.run(folder, config, *CONDA)
    assert "Failed to install conda environment from pin file" not in output
    return folder / "results/tiny"


def test_every_rule_ran_in_its_own_environment(results):
    packages = json.loads((results / "provenance.json").read_text())["packages"]
    assert packages["transformers"] == "4.57.6, 5.17.0"
    assert "COMET" in (results / "report.html").read_text()


def test_comet_and_ted_are_measured_where_they_apply(results):
    quality = pd.read_parquet(results / "translation/tables/quality.parquet")
    assert quality["value"].notna().all()
    measured = quality.groupby("measure")["dataset"].agg(set)
    assert (measured["comet"], measured["delta_ted"]) == ({"en-fr", "en-xh"}, {"en-fr"})
    assert (
        pd.read_parquet(results / "translation/nllb-600m/en-fr/comet.parquet")["comet"].nunique()
        > 1
    )


def test_a_word_for_word_translation_reorders_less_than_a_free_one(results, tmp_path):
    source, literal, free = "Marie misses Paul", "Marie regrette Paul", "Paul manque à Marie"
    row = {"item": 0, "layer": 0, "source": source, "output": literal, "reference": free}
    links = {
        "output_links": [[0, 0], [6, 6], [13, 15]],
        "reference_links": [[0, 14], [6, 5], [13, 0]],
    }
    write_table(pd.DataFrame([row | links]), tmp_path / "a.parquet", {})
    program = (
        "import pandas; from twinlens.studies.translation.reordering import delta_ted\n"
        "rows = pandas.read_parquet('a.parquet')\n"
        "print(delta_ted(rows, 'en_core_web_md', 'fr_core_news_md').delta_ted[0])"
    )
    environment = {"PYTHONPATH": str(Path(world.ROOT, "src"))}
    assert (
        float(
            subprocess.check_output(
                [python_with("spacy"), "-c", program], cwd=tmp_path, env=environment
            )
        )
        < 0
    )
