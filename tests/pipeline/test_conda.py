"""A rehearsal of the paper preset in its pinned environments, with real COMET code and parsers.

The models are tiny and random, and come from a local hub. Every rule, model and dtype is the
preset's own. REHEARSAL=whole also keeps all its languages, seeds and shards, which takes an hour.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import world

from twinlens.tables.parquet import write_table
from twinlens.tables.storing import read_metadata

pytestmark = pytest.mark.conda
# By default they are shared with `make run SDM=conda`.
ENVIRONMENTS = Path(os.environ.get("SNAKEMAKE_CONDA_PREFIX", world.ROOT / ".snakemake/conda"))
CONDA = "--sdm", "conda", "--conda-prefix", str(ENVIRONMENTS)

# A random head on a tiny random encoder. Its scores mean nothing.
MAKE_COMET = """
import sys, pathlib, pytorch_lightning, sentencepiece, torch, transformers, yaml
from comet.models import RegressionMetric

folder = pathlib.Path(sys.argv[1])
encoder = folder.with_name("encoder")
(folder / "checkpoints").mkdir(parents=True)
sentencepiece.SentencePieceTrainer.train(
    input=sys.argv[2], model_prefix=folder / "pieces", vocab_size=60, minloglevel=2
)
tokenizer = transformers.XLMRobertaTokenizerFast(str(folder / "pieces.model"))
tokenizer.save_pretrained(encoder)
transformers.XLMRobertaConfig(
    vocab_size=80, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
).save_pretrained(encoder)
model = RegressionMetric(
    pretrained_model=str(encoder), hidden_sizes=[8], load_pretrained_weights=False
)
# Like the real one, it names its encoder by hub id.
settings = dict(model.hparams, pretrained_model="tiny/encoder")
settings["class_identifier"] = "regression_metric"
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


def rehearsal(folder):
    """The paper preset, with tiny models and a few items."""
    tiny = world.tiny_config(folder)
    models, mirror = tiny["models"], Path(tiny["mirror"])
    models |= dict.fromkeys(("flan-t5-xl", "flan-t5-xxl"), models["flan-t5-large"])
    models |= dict.fromkeys(("whisper-small", "whisper-medium"), models["whisper-base"])
    world.add_the_papers_languages(mirror)
    short = {"max_new_tokens": 4}
    config = world.on_the_hub(tiny, folder / "hub") | {
        "allow_pickle": True,
        "ffn": short | {"items": 4, "shots": 2},
        "capitals": short,
        "logic": {key: tiny["logic"][key] for key in ("evaluation", "training")},
        "translation": short | {"sentences": 4, "comet_model": "tiny/comet", "ted_min_bleu": -1},
        "speech": short | {"clips": 2},
    }
    if os.environ.get("REHEARSAL") == "whole":
        return config
    return world.changed(
        config,
        ffn={"translation": ["es"], "cloze": ["es"], "shards": 1},
        capitals={"shards": 1},
        logic={"seeds": [0]},
        translation={"directions": ["en-fr", "en-xh"], "shards": 1},
        speech={"languages": ["es"]},
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    config = rehearsal(folder)
    output = world.run(folder, config, "fetch", *CONDA, "--conda-create-envs-only")
    assert "Failed to install conda environment from pin file" not in output
    comet, text = folder / "hub/tiny/comet", world.SAMPLES / "flores/fra.devtest"
    subprocess.run([python_with("comet"), "-c", MAKE_COMET, comet, text], check=True)
    with world.hub(folder / "hub") as (network, requests):
        world.run(folder, config, "fetch", *CONDA, **network)
        shutil.rmtree(folder / "hub/tiny")
        requests.clear()
        world.run(folder, config, *CONDA, "--keep-going", **network)
    assert requests == []  # no job after `fetch` asks for the network
    return folder / "results/tiny"


def test_every_rule_ran_in_its_own_environment(results):
    packages = json.loads((results / "provenance.json").read_text())["packages"]
    assert packages["transformers"] == "4.57.6, 5.17.0"
    largest = read_metadata(next(results.glob("capitals/flan-t5-xxl/outputs-*")))
    assert largest["settings"]["dtype"] == "bfloat16"
    assert "COMET" in (results / "report.html").read_text()


def test_comet_and_ted_are_measured_where_they_apply(results):
    quality = pd.read_parquet(results / "translation/tables/quality.parquet")
    assert quality["value"].notna().all()
    measured = quality.groupby("measure")["dataset"].agg(set)
    assert measured["comet"] == measured["bleu"] >= {"en-fr", "en-xh"}
    assert measured["delta_ted"] == {
        name for name in measured["bleu"] if not {"xh", "zu"} & {name[:2], name[3:]}
    }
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
