"""The study's steps in order, on a tiny model whose answers are mostly declared right."""

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from twinlens import TwinlensError, ffn_lens
from twinlens.lenses.ffn.stage_names import LATENT, MAIN_STAGES, SEMANTIC
from twinlens.studies.ffn import variants
from twinlens.studies.ffn.ablation import ablate
from twinlens.studies.ffn.extraction import extract
from twinlens.studies.ffn.figures import draw
from twinlens.studies.ffn.items import muse_entries, own_entries, prompted_items
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.labelling import label_stages
from twinlens.studies.ffn.readings import read_layers
from twinlens.studies.ffn.summary import summarise_runs
from twinlens.studies.ffn.tables import Results
from twinlens.studies.ffn.uncertainty import uncertainty
from twinlens.views.saving import save_figures


def entries(words):
    return pd.DataFrame(
        {
            "source": words,
            "listed": [[f"{w}o"] for w in words],
            "answers": [[f"{w}o"] for w in words],
        }
    )


@pytest.fixture(scope="module")
def study():
    pair = tiny.decoder("llama", num_hidden_layers=6)
    items = prompted_items(
        entries([letter * 3 for letter in "abcdefghijkl"]), "translation", "es", 12, 1, 2, 0
    )
    with torch.no_grad():
        batches = list(extract(*pair, items, 16, 3))
    answers, layers = (pd.concat(part, ignore_index=True) for part in zip(*batches, strict=True))
    judged = judge(items, answers).assign(correct=lambda rows: rows["item"] < 9)
    with torch.no_grad():
        [(readings, subspaces)] = read_layers(
            *pair, [layers], set(range(9)), k=4, keys="gate", top=5, seed=0
        )
    return pair, judged, layers, readings, subspaces


@pytest.fixture(scope="module")
def staged(study):
    """Two layers of each stage, in order."""
    return study[2].assign(stage=lambda rows: np.array(MAIN_STAGES)[rows["layer"] // 2])


@pytest.fixture(scope="module")
def harm(study, staged):
    with torch.no_grad():
        return ablate(*study[0], study[1].query("correct"), staged, 4, 0)


@pytest.mark.parametrize(
    ("reading", "options"),
    [
        (variants.LENS, {"k": 4}),
        (variants.DOUBLE_K, {"k": 8}),
        ("keys=raw", {"k": 4, "keys": "raw"}),
    ],
)
def test_readings_from_storage_equal_the_library(study, reading, options):
    pair, judged, _, readings, _ = study
    direct = ffn_lens(pair, judged["prompt"], **options)
    both = readings[readings["reading"] == reading].merge(direct, on=["item", "layer"])
    assert len(both) > 20
    assert both["tokens_x"].tolist() == both["tokens_y"].tolist()


def test_labels_cover_every_reading_of_the_helpful_layers(study):
    _, judged, layers, readings, _ = study
    lexicon = pd.DataFrame(
        [["sense", "en", "aaa", "1-n"]], columns=["relation", "language", "word", "other"]
    )
    counts = label_stages(judged, layers, readings, lexicon, 1, 0)["reading"].value_counts()
    helpful = layers[layers["contribution"] > 0]
    assert counts[[variants.LENS, variants.BLIND]].tolist() == [len(helpful)] * 2
    assert set(counts.drop([variants.LENS, variants.BLIND])) == {(helpful["item"] < 9).sum()}
    assert len(counts) == 12


def test_ablating_critical_units_removes_more_than_random_ones(harm, staged):
    assert len(harm) == 9 * 3 * 3
    drop = harm.groupby("condition")["logit_drop"].mean()
    assert drop[variants.CRITICAL] > 2 * abs(drop[variants.RANDOM_UNITS])
    row = harm[
        (harm["item"] == 0) & (harm["stage"] == LATENT) & (harm["condition"] == variants.CRITICAL)
    ]
    stored = staged.query("item == 0 and layer < 2")["unit_contributions"]
    assert row["direct_logit"].item() == pytest.approx(sum(values[:4].sum() for values in stored))


def test_the_summary_and_its_figures(study, staged, harm, tmp_path):
    _, judged, layers, readings, subspaces = study
    names = [*readings["reading"].unique(), variants.SHUFFLED, variants.BLIND]
    stages = staged[["item", "layer", "stage"]].merge(pd.DataFrame({"reading": names}), how="cross")
    stages.loc[stages["reading"] == variants.SHUFFLED, "stage"] = LATENT
    lens = layers.merge(readings[readings["reading"] == variants.LENS]).drop(columns="reading")
    results = Results(
        *(table.assign(dataset="words") for table in (judged, lens, stages, subspaces, harm))
    )
    tables = summarise_runs({("tiny", "words"): results}, 4, 0, 20)

    overall = tables["overall"].set_index("measure")["value"]
    assert overall["accuracy"] == 9 / 10  # two of the twelve words are kept for shots
    assert overall["ffn_share"] == pytest.approx(
        layers["contribution"].sum() / judged["logit"].sum()
    )
    claims = tables["claims"].groupby("id")["value"].agg(list)
    assert claims["F2"] == pytest.approx([2, 2, 1 / 3, 1 / 3, 0])
    assert claims["F7"] == [0, 0, 0, 0]
    counts = tables["stage_counts"].set_index(["reading", "stage", "measure"])
    assert counts.loc[(variants.LENS, SEMANTIC, "mean_layer"), ["value", "n"]].tolist() == [2.5, 9]
    save_figures(draw, tables, tmp_path, "colorblind", 30)
    assert len(list(tmp_path.glob("*.png"))) == 8


def test_lambda_is_chosen_on_other_items_and_helps_when_the_flag_does():
    rng = np.random.default_rng(0)
    correct = rng.random(300) < 0.5
    noise = {name: 1 + rng.random(300) for name in ("entropy", "margin", "top_probability")}
    items = pd.DataFrame({"source": range(300), "correct": correct, "unmapped": ~correct, **noise})
    table = uncertainty(items, 100, 0).set_index("method")
    assert set(table["n"]) == {200}
    assert table.loc["hybrid", ["value", "lambda"]].tolist() == [1, 1]
    assert table.loc["hybrid minus entropy", "low"] > 0.3
    undefined = uncertainty(items.assign(correct=True), 100, 0)
    assert undefined["value"].isna().all()
    assert set(undefined["note"]) == {"AUROC is undefined: every answer is right"}


def test_shots_never_hold_the_test_word_or_its_translations():
    words = entries(["one", "two", "three", "four", "five"])
    words.loc[1, "answers"].append("oneo")
    items = prompted_items(words, "translation", "pt", 5, 2, 2, 0).set_index("source")
    for source, prompt in items["prompt"].items():
        assert prompt.endswith(f'\nEnglish: "{source}" - Portuguese: "')
        assert prompt.count(source) == 1
    assert "oneo" not in items.loc["two", "prompt"]
    with pytest.raises(TwinlensError, match="5 shots need over 5 words"):
        prompted_items(words, "translation", "pt", 5, 5, 1, 0)


def test_muse_items_drop_copies_accept_wordnet_and_hide_the_word():
    muse = pd.DataFrame(
        [["hotel", "Hotel"], ["house", "casa"], ["run", "correr"]],
        columns=["source", "translation"],
    )
    senses = pd.DataFrame(
        {
            "word": ["hotel", "house", "run"],
            "synset": ["1-n", "2-n", "3-v"],
            "gloss": ["a place to stay", "a place to live", "go running fast"],
        }
    ).assign(rank=0, attested=1, is_name=False)
    foreign = pd.DataFrame({"word": ["hogar"], "synset": ["2-n"]})
    words = muse_entries(muse, senses, foreign, "translation", 10)
    assert words.to_numpy().tolist() == [
        ["house", ["casa"], ["casa", "hogar"]],
        ["run", ["correr"], ["correr"]],
    ]
    assert muse_entries(muse, senses, foreign, "cloze", 10)["clue"].tolist() == [
        '"___" is a place to live.'
    ]


def test_a_users_word_list(tmp_path):
    (tmp_path / "words.csv").write_text(
        "My words\nSource;Translation\nnull;nulo\nNULL;NA\n;\nnan;abuela\n"
    )
    words = own_entries(tmp_path / "words.csv", "translation")
    assert words[["source", "answers"]].to_numpy().tolist() == [
        ["null", ["nulo", "NA"]],
        ["nan", ["abuela"]],
    ]


def test_the_whole_answer_is_judged_after_folding():
    items = pd.DataFrame({"item": range(4), "listed": [["時間"], ["Straße"], ["pé"], ["casa"]]})
    items["answers"] = [*items["listed"][:3], ["casa", "hogar"]]
    judged = judge(
        items, pd.DataFrame({"item": range(4), "answer": ["时间", "STRASSE", "pe", "hogar"]})
    )
    assert judged["correct"].tolist() == [True, True, False, True]
    assert judged["correct_listed"].tolist() == [True, True, False, False]
