"""Scores, emergence and early exits of a DecoderLens table, against plain references."""

import json
import sys

import jiwer
import pandas as pd
import pytest
import sacrebleu
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

from twinlens import TwinlensError, TwinlensWarning, decoder_lens, score
from twinlens.metrics.emergence import early_exit, emergence

REFERENCES = ["the cat sat on the mat", "he ran so far away", "good night"]
INNER = ["the cat sat on a mat", "", "good good night"]


def table_of(*layers):
    rows = [
        (item, layer, text) for layer, own in enumerate(layers) for item, text in enumerate(own)
    ]
    return pd.DataFrame(rows, columns=["item", "layer", "output"])


def without_spaces(texts):
    return [text.replace(" ", "") for text in texts]


@pytest.mark.parametrize(
    ("metric", "inner", "top"),
    [
        ("chrf", sacrebleu.corpus_chrf(INNER, [REFERENCES]).score, 100),
        ("BLEU", sacrebleu.corpus_bleu(INNER, [REFERENCES]).score, 100),
        ("wer", jiwer.wer(REFERENCES, INNER), 0),
        ("cer", jiwer.cer(without_spaces(REFERENCES), without_spaces(INNER)), 0),
        ("contains", 1 / 3, 1),
        ("exact_match", 0, 1),
        ("f1", (1 + 0 + 0.8) / 3, 1),
        (lambda output, references: len(output) - len(references[0]), -5, 0),
    ],
)
def test_each_metric_is_its_corpus_score(metric, inner, top):
    scores = score(table_of(INNER, REFERENCES), REFERENCES, metric)
    assert list(scores) == ["layer", "metric", "score", "low", "high", "count", "made_by"]
    assert scores["score"].tolist() == pytest.approx([inner, top])
    assert scores["count"].tolist() == [3, 3]
    assert scores["low"][0] < scores["high"][0]


TEXTS = st.lists(st.sampled_from(["a", "bb", "cab", "d"]), min_size=1, max_size=7).map(" ".join)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=4))
def test_scores_equal_sacrebleus_and_jiwers_and_every_reference_counts(rows):
    outputs, first, second = map(list, zip(*rows, strict=True))
    table = table_of(outputs).assign(reference=[json.dumps(row[1:]) for row in rows])
    found = [score(table, metric=name)["score"][0] for name in ("bleu", "chrf")]
    theirs = sacrebleu.corpus_bleu, sacrebleu.corpus_chrf
    assert found == pytest.approx([call(outputs, [first, second]).score for call in theirs])
    assert score(table, first, "wer")["score"][0] == pytest.approx(jiwer.wer(first, outputs))


@pytest.mark.parametrize("references", [["good night", ""], ["", ""]])
def test_words_against_an_empty_reference_are_insertions(references):
    outputs = ["good night", "thank you all"]
    found = score(table_of(outputs), references, "wer")
    assert (found["score"][0], found["count"][0]) == (jiwer.wer(references, outputs), 2)


@pytest.mark.parametrize(
    ("output", "references", "f1"),
    [
        ("The Eiffel Tower!", "eiffel tower", 1),
        ("in the U.S. today", ["America", "US"], 0.5),
        ("cat cat dog", "cat", 0.5),
        ("北京市", "北京", 0.8),
    ],
)
def test_token_f1(output, references, f1):
    assert score(table_of([output]), [references], "f1")["score"][0] == pytest.approx(f1)


def test_a_metric_comes_from_a_file_and_must_give_a_number(tmp_path):
    (tmp_path / "own.py").write_text("def length(output, references):\n    return len(output)")
    found = score(table_of(["ab", "abcd"]), ["x", "y"], f"{tmp_path}/own.py:length")
    assert found[["metric", "score", "low", "high"]].to_numpy().tolist() == [["length", 3, 2, 4]]
    with pytest.raises(TwinlensError, match="has no function 'size'"):
        score(table_of(["ab"]), ["x"], f"{tmp_path}/own.py:size")
    with pytest.raises(TwinlensError, match="must give a number, and gave None"):
        score(table_of(["ab"]), ["x"], lambda output, references: None)


@pytest.mark.parametrize(
    ("output", "right"),
    [
        ("Anna gave Peter a book. Who got a book?", 0),
        ("gave Peter a book. Who got", 0),
        ("Peter", 1),
        ("Peter got a book.", 1),
        ("Anna gave Peter a book. Who got a book? Peter", 1),
    ],
)
def test_an_echo_of_the_prompt_contains_no_answer(output, right):
    table = table_of([output]).assign(input="Anna gave Peter a book. Who got a book?")
    assert score(table, ["Peter"], "contains")["score"][0] == right


@pytest.mark.parametrize(
    ("output", "reference", "exact", "contains"),
    [
        (" PARIS.", "Paris", 1, 1),
        ("It is 14", "4", 0, 0),
        ("5", "-5", 0, 0),
        ("It is -5", "5", 0, 0),
        ("It is −5.", "-5", 0, 1),
        ("4.5", ["4", "5"], 0, 0),
        ("1,000 or .5 at 3:30", ["1", "5", "30"], 0, 0),
        ("From 1990-1995.", "1995", 0, 1),
        ("I use C", "C++", 0, 0),
        ("有4个", "4", 0, 1),
        ("hogar", ["casa", "hogar"], 1, 1),
        ("答案是北京吗", "北京", 0, 1),
        ("42", 42, 1, 1),
        ("None", "None", 1, 1),
    ],
)
def test_what_counts_as_a_match(output, reference, exact, contains):
    found = [
        score(table_of([output]), [reference], name)["score"][0] for name in ("exact", "contains")
    ]
    assert found == [exact, contains]


@pytest.mark.parametrize("language", [None, "zh", "zho_Hans", "Chinese", "cmn", "ZH-CN"])
def test_chinese_goes_by_character_however_it_is_named(language):
    output, reference = "我用iPhone看天气很好啊", "我用iPhone看天气很好"
    wer, bleu = (
        score(table_of([output]), [reference], m, language=language) for m in ("wer", "bleu")
    )
    assert (wer["metric"][0], wer["score"][0]) == ("CER", jiwer.cer(reference, output))
    assert bleu["score"][0] == sacrebleu.corpus_bleu([output], [[reference]], tokenize="zh").score


def test_each_group_has_its_own_script():
    table = table_of(["今日は雨", "we saw 北京 today"]).assign(kind=["ja", "en"])
    found = score(table, ["今日は晴", "we saw 北京 once"], "wer", by="kind")
    assert found[["metric", "score"]].to_numpy().tolist() == [["CER", 0.25], ["WER", 0.25]]


def test_a_score_says_what_was_cut_and_leaves_out_what_was_tuned_on():
    table = table_of("aabb").assign(truncated=[True, False, False, False], reference="a")
    table = table.assign(looping=[False, True, False, True], tuned_on=[False] * 3 + [True])
    found = score(table, metric="exact")
    assert found[["score", "count", "cut"]].to_numpy().tolist() == [[2 / 3, 3, 2 / 3]]
    with pytest.raises(TwinlensError, match="tuned on every one"):
        score(table[3:])


def test_a_recordings_windows_are_scored_as_one():
    table = pd.DataFrame({"item": [0, 0, 1], "start": [30, 0, 0], "output": ["c d", "a b", "x"]})
    table = table.assign(layer=0, end=table["start"] + 30, truncated=[True, False, False])
    both = pd.concat([table.assign(run=1), table.assign(run=2, output="x")])
    found = score(both, ["a b c d", "y"], "wer", by="run")
    assert found[["score", "count", "cut"]].to_numpy().tolist() == [[0.2, 2, 0.5], [1, 2, 0.5]]


def test_a_short_answer_is_right_only_if_it_is_the_reference():
    outputs, references = ["incorrect", "Yes", "North Korea"], ["correct", "yes", "South Korea"]
    for metric in ("chrf", "bleu"):
        found = emergence(table_of(outputs), references, metric)
        assert found["right"].tolist() == [False, True, False]


def test_emergence_needs_the_top_layer():
    table = table_of("a", "b", "c").assign(top_layer=2, reference="c")
    assert emergence(table)["first_right_layer"].tolist() == [2]
    stored = table[:2].drop(columns="top_layer")
    work = [
        {"layer": 0, "site": "embedding", "share": 0},
        {"layer": 1, "site": "ffn", "share": 0.5},
    ]
    stored.attrs = {"lens": "decoder_lens", "encoder_work": work}  # as the first release kept it
    for rows in (table[:2], table.assign(site="attention"), stored):
        with pytest.raises(TwinlensError, match="top one, which this table lacks"):
            emergence(rows)
    assert early_exit(stored)["work_saved"].tolist() == [1, 0.5]


def test_joined_models_keep_their_own_work():
    first = table_of("a", "b").assign(model="first", work_saved=[1, 0])
    second = table_of("a", "a", "b").assign(model="second", work_saved=[1, 0.5, 0])
    found = early_exit(pd.concat([first, second]), ["b"], "exact")
    assert found["work_saved"].tolist() == [1, 0, 1, 0.5, 0]


def test_joined_and_filtered_tables_keep_their_references():
    both = pd.concat([table_of(INNER).assign(model="a"), table_of(REFERENCES).assign(model="b")])
    scores = score(both[both["item"] > 0], REFERENCES, "contains")
    assert scores[["model", "score", "count"]].to_numpy().tolist() == [["a", 0.5, 2], ["b", 1, 2]]
    with pytest.raises(TwinlensError, match="several rows for one item"):
        score(both.drop(columns="model"), REFERENCES)
    with pytest.warns(TwinlensWarning, match="1 item"):
        assert score(table_of(INNER), ["x", None, "y"])["count"][0] == 2


@pytest.mark.parametrize(
    ("references", "metric", "message"),
    [
        (REFERENCES[:2], "chrf", "2 references for 3 inputs"),
        (REFERENCES, "blue", "Did you mean 'BLEU'"),
        (None, "chrf", "no column 'reference'"),
    ],
)
def test_bad_arguments_are_named(references, metric, message):
    with pytest.raises(TwinlensError, match=message):
        score(table_of(INNER), references, metric)


def test_where_each_answer_emerges_and_is_lost():
    courses = ["xaaa", "xaxx", "axxa", "xyxx"]  # each item's output at four layers
    table = table_of(*zip(*courses, strict=True)).sample(frac=1, random_state=0)
    found = emergence(table, ["a"] * 4, "exact").astype(object).fillna(-1)
    assert found["settled_layer"].tolist() == [1, 2, 3, 2]
    assert found["first_right_layer"].tolist() == [1, 1, 0, -1]
    assert found["lost_layer"].tolist() == [-1, 2, 1, -1]
    assert found["spoiled"].tolist() == [False, True, True, False]
    assert found["right"].tolist() == [True, False, True, False]


@pytest.mark.parametrize("sublayers", [False, True])
def test_an_early_exit_saves_the_layers_above_it(sublayers):
    pair = tiny.encoder_decoder("t5/flan")
    table = decoder_lens(pair, ["one", "two"], max_new_tokens=3, sublayers=sublayers)
    top = table["layer"].max()
    exits = early_exit(table, ["a", "b"])
    whole = exits.drop_duplicates("layer", keep="last")
    assert whole["work_saved"].tolist() == pytest.approx([1 - at / top for at in range(top + 1)])
    assert len(exits) == 1 + top * (1 + sublayers)
    assert ("settled_site" in emergence(table, ["a", "b"])) == sublayers


def test_a_table_is_scored_against_the_references_that_the_lens_was_given():
    references = ["abc", "de"]
    table = decoder_lens(
        tiny.encoder_decoder("t5/flan"), ["ab", "cd e"], references=references, max_new_tokens=3
    )
    for rows in (table, table[table["item"] == 1]):
        pd.testing.assert_frame_equal(score(rows), score(rows, references))
        pd.testing.assert_frame_equal(emergence(rows), emergence(rows, references))


FAKE_COMET = """
import os, types

def load_from_checkpoint(path, local_files_only):
    assert "SLURM_NTASKS" not in os.environ  # Lightning raises where it is above 1
    def predict(samples, **options):
        return types.SimpleNamespace(scores=[len(s["src"]) + len(s["ref"]) / 10 for s in samples])
    return types.SimpleNamespace(predict=predict)
"""


def test_comet_runs_in_its_own_python_on_the_source_and_each_reference(tmp_path, monkeypatch):
    table = table_of(["a", "b"]).assign(source=["1", "123"], input="translate")
    (tmp_path / "hparams.yaml").write_text(f"pretrained_model: {tmp_path}")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TwinlensError, match="environment of its own"):
        score(table, ["x", "y"], f"comet:{tmp_path}")

    (tmp_path / "comet.py").write_text(FAKE_COMET)
    (tmp_path / "torch.py").write_text("class cuda:\n    is_available = bool")
    (tmp_path / "comet-score").touch(0o755)
    (tmp_path / "python").touch(0o755)
    launch = f'#!/bin/sh\nshift\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" -P "$@"'
    (tmp_path / "python").write_text(launch)
    monkeypatch.setenv("SLURM_NTASKS", "8")
    found = score(table, [["x", "xxx"], "y"], f"comet:{tmp_path}")
    assert (found["metric"][0], found["score"][0]) == ("COMET", pytest.approx((1.3 + 3.1) / 2))
