"""Scores, emergence and early exits of a DecoderLens table, against plain references."""

import jiwer
import pandas as pd
import pytest
import sacrebleu
import tiny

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
    ],
)
def test_each_metric_is_its_corpus_score(metric, inner, top):
    scores = score(table_of(INNER, REFERENCES), REFERENCES, metric)
    assert list(scores) == ["layer", "score", "low", "high", "count"]
    assert scores["score"].tolist() == pytest.approx([inner, top])
    assert scores["count"].tolist() == [3, 3]
    assert scores["low"][0] < scores["high"][0]


@pytest.mark.parametrize(
    ("output", "reference", "exact", "contains"),
    [
        (" PARIS.", "Paris", 1, 1),
        ("It is 14", "4", 0, 0),
        ("5", "-5", 0, 0),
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


def test_a_script_without_spaces_goes_by_character_or_warns():
    table = table_of(["今日は雨"])
    scores = score(table, ["今日は晴"], "wer", language="Japanese")
    assert (scores["score"][0], scores.attrs["settings"]["metric"]) == (0.25, "CER")
    with pytest.warns(TwinlensWarning, match="no spaces"):
        score(table, ["今日は晴"], "wer")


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
