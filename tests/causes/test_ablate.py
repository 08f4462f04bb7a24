import numpy as np
import pandas as pd
import plain_ffn
import pytest
import tiny
from ffn_cases import PROMPTS

from twinlens import TwinlensError, ablate, ffn_lens, read_table, save_table


def assert_ablated_as_plain(row, model, ids, rows, states=None):
    ablated = [
        (own["layer"], own.get("position", -1), expert, unit)
        for own in rows.to_dict("records")
        for expert, unit in zip(own.get("experts", [-1] * 99), own["units"], strict=False)
    ]
    assert row["units_ablated"] == len(ablated)
    for when, units in (("before", []), ("after", ablated)):
        logits = plain_ffn.ablated_logits(model, ids, units, states)
        target = row["target"]
        probability = logits.softmax(0)[target].item()
        assert row[f"logit_{when}"] == pytest.approx(logits[target].item(), abs=2e-3)
        assert row[f"probability_{when}"] == pytest.approx(probability, rel=5e-3)
        assert row[f"rank_{when}"] == 1 + (logits > logits[target]).sum()
    assert row["prediction"] == logits.argmax()


@pytest.mark.parametrize("name", tiny.DECODERS)
def test_each_item_loses_its_own_units_at_its_own_positions(name):
    model, tokenizer = pair = tiny.decoder(name)
    table = ffn_lens(pair, PROMPTS, k=3, targets=40, positions=[-1, 4])
    rows = table[(table["item"] != 2) & ((table["layer"] + table["position"]) % 3 != 0)]
    harm = ablate(pair, PROMPTS, rows)
    assert harm["item"].tolist() == [0, 1, 3]
    for row in harm.to_dict("records"):
        ids = tokenizer(PROMPTS[row["item"]])["input_ids"]
        assert_ablated_as_plain(row, model, ids, rows[rows["item"] == row["item"]])


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_the_control_is_seeded_harms_less_and_ignores_the_batch(name):
    pair = tiny.decoder(name)
    table = ffn_lens(pair, PROMPTS, k=3)
    harm = ablate(pair, PROMPTS, table)
    pd.testing.assert_frame_equal(ablate(pair, PROMPTS, table, batch_size=1), harm, atol=1e-3)
    by_chance = harm["logit_before"] - harm["random_logit_after"]
    assert (by_chance != 0).all()
    assert (harm["logit_before"] - harm["logit_after"]).mean() > 2 * abs(by_chance.mean())
    other = ablate(pair, PROMPTS, table, seed=1)
    assert not np.allclose(other["random_logit_after"], harm["random_logit_after"])


def test_a_saved_contrast_is_ablated_where_the_answers_differ(tmp_path):
    model, tokenizer = pair = tiny.decoder("llama")
    save_table(ffn_lens(pair, "in", targets=" New York", contrast=" New Delhi"), tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    [row] = ablate(pair, "in", table).to_dict("records")
    ids = tokenizer("in New ")["input_ids"]
    assert_ablated_as_plain(row, model, ids, table)
    contrast = plain_ffn.logits_of(model, ids)[-1, tokenizer("D")["input_ids"][1]]
    assert row["contrast_logit_before"] == pytest.approx(contrast.item(), abs=1e-3)


def test_units_at_an_earlier_token_are_measured_on_the_final_answer():
    pair = tiny.decoder("llama")
    early = ffn_lens(pair, "abcd", positions="b")
    final = ffn_lens(pair, "abcd").loc[0, "target"]
    assert early.loc[0, "target"] != final
    assert ablate(pair, "abcd", early.iloc[:1]).loc[0, "target"] == final
    assert ablate(pair, "abcd", early.iloc[0], targets=7).loc[0, "target"] == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.iloc[:0], "no rows"),
        (lambda rows: rows.drop(columns="units"), "needs the column 'units'"),
        (lambda rows: rows.assign(item=1), "item 1, and there are 1 prompts"),
        (lambda rows: rows.assign(layer=3), "layer 3; this model has 3"),
        (lambda rows: rows.assign(layer=-1), "'layer' of units must hold whole numbers"),
        (lambda rows: rows.assign(units=48), "no unit 48"),
        (lambda rows: rows.assign(position=9), "position 9"),
        (lambda rows: rows.assign(target=[1, 2, 3]), "several targets"),
        (lambda rows: rows.assign(model=list("abc")), "several models"),
        (lambda rows: [1, 2], "rows of a lens table"),
    ],
)
def test_rows_that_do_not_fit_are_named(change, message):
    pair = tiny.decoder("llama")
    with pytest.raises(TwinlensError, match=message):
        ablate(pair, "a", change(ffn_lens(pair, "a")))
