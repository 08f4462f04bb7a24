"""The D claims' tests and the verdicts, on made-up outputs whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from twinlens.metrics.bootstrap import mean_draws
from twinlens.studies.capitals import items as capitals
from twinlens.studies.capitals import summary as capitals_summary
from twinlens.studies.capitals.items import questions
from twinlens.studies.logic import items as logic
from twinlens.studies.logic.summary import logic_claims
from twinlens.studies.quantities import claims_table, halves, mean_quantity, not_run, quantity
from twinlens.studies.scorecard import outcome, scorecard, verdict
from twinlens.studies.speech import figures as speech_figures
from twinlens.studies.speech import items as speech
from twinlens.studies.speech import summary as speech_summary
from twinlens.studies.translation import scoring as translation
from twinlens.studies.translation import summary as translation_summary

NONE = pd.DataFrame()


def at_layers(rows, count):
    layers = pd.DataFrame({"layer": range(count), "work_saved": np.linspace(1, 0, count)})
    return rows.merge(layers, how="cross").assign(model="m", lens="raw")


def verdicts(claims):
    return [verdict(test) for _, test in claims.dropna(subset="quantity").groupby("id", sort=False)]


@pytest.mark.parametrize(
    ("values", "expected", "reason"),
    [
        ([1, 2] * 5, "holds", ""),
        ([-1, -2] * 5, "does not hold", ""),
        ([-1, 1] * 5, "inconclusive", ""),
        ([1, 2, 3] * 3, "inconclusive", "it rests on 9 items, fewer than 10"),
        ([0] * 50, "inconclusive", "no item varies on it"),
        ([0.1] * 50, "inconclusive", "no item varies on it"),
        ([np.nan] * 50, "inconclusive", "it is undefined on these items"),
    ],
)
def test_a_quantity_with_nothing_to_measure_is_inconclusive(values, expected, reason):
    row = mean_quantity("X", "x", pd.Series(values), ">", 0)
    assert (outcome(row), row["reason"]) == (expected, reason)


@pytest.mark.parametrize(
    ("right", "count", "expected"),
    [
        (1000, 1000, "holds"),
        (999, 1000, "holds"),
        (10, 10, "inconclusive"),
        (0, 20, "does not hold"),
    ],
)
def test_a_share_that_no_item_varies_on_is_judged_by_its_exact_interval(right, count, expected):
    row = mean_quantity("X", "x", pd.Series(np.arange(count) < right), ">", 0.9, share=True)
    assert (outcome(row), row["reason"]) == (expected, "")


def test_a_comparison_rests_on_its_smaller_side():
    row = quantity("X", "x", mean_draws(range(50), range(50)), 50, ">", 0, fewest=1)
    assert row["reason"] == "one side of it rests on 1 item, fewer than 10"


def test_the_scorecard_judges_each_lens_apart_and_says_why_a_claim_was_not_run():
    up, down = (mean_quantity("A", "x", pd.Series([1, 2] * 5) * sign, ">", 0) for sign in (1, -1))
    tested = [up, down, up | {"lens": "tuned"}, not_run("B", "no data"), not_run("C", "no data")]
    ways = {"m": ["another model"]}
    about = {"claim": "", "published": "", "departures": ways, "stand_ins": ways}
    claims = {name: about | {"expected": name != "C"} for name in "ABC"}
    card = scorecard(claims_table([("m", "d", tested)]), claims)
    assert card["verdict"].tolist() == ["does not hold", "does not hold", "holds", "not run"]
    assert card["outcome"][:2].tolist() == ["holds", "does not hold"]
    assert (card["departures"][0], card["reason"][3]) == ("another model", "no data")


def test_capitals_claims():
    names = [f"Land{number}" for number in range(40)]
    countries = pd.DataFrame({"country": names, "capitals": [["Town"]] * 40})
    rows = at_layers(questions(countries, "Capital of {country}?"), 4)
    upper, usual = rows["casing"] == "capitalised", rows["item"] // 2 % 4 > 0
    right = usual & (rows["layer"] == upper.map({True: 2, False: 3}))
    rows["output"] = np.select([right, rows["layer"] == 1], ["Town", rows["prompt"]], "")
    rows["name_tokens"] = 1 + (usual & ~upper)
    tables = capitals_summary.summarise(capitals.score(rows, []), 3)
    measured = halves(usual.groupby(rows["country"]).first())[1].mean()
    assert tables["claims"]["value"].tolist() == pytest.approx([measured, -measured, 30, 0.25])
    assert tables["claims"]["n"].tolist() == [20, 20, 40, 40]
    assert verdicts(tables["claims"]) == ["holds"] * 3
    assert tables["by_item"].groupby("dataset")["spoiled"].sum().tolist() == [30, 0]


def logic_scores(**datasets):
    """From each dataset's (formula, its output at seven layers) pairs."""
    cases = [(name, *case) for name, own in datasets.items() for case in own]
    items = pd.DataFrame(cases, columns=["dataset", "formula", "output"]).reset_index(names="item")
    outputs = items[["item", "output"]].explode("output").assign(layer=[*range(7)] * len(items))
    return logic.score(items.drop(columns="output").assign(label="a 1"), outputs)


def test_logic_claims():
    pruned_once = "| a b", ["a 0 b 0"] * 3 + ["a 1 b 1"] * 3 + ["a 1"]
    overthought = "& a b", ["a 0"] * 3 + ["a 1 b 1 c 1"] * 2 + ["a 1 b 1", "a 1"]
    steady = "a", ["a 0"] * 3 + ["a 1"] * 4
    solved, late = (("& a b", ["a 0"] * at + ["a 1 b 1"] * (7 - at)) for at in (3, 5))
    local = "& xor a b xor c d", ["a 0"] * 3 + ["a 1 b 1 c 1 d 1"] * 3 + ["a 1 b 0 c 1 d 0"]
    early = "& xor a b xor c d", ["a 1 b 0 c 1 d 0"] * 7
    both_signs = "& xor a b xor ! a c", ["a 0"] * 7
    scores = logic_scores(
        validation=[pruned_once] * 8 + [overthought] * 6 + [steady] * 6,
        T1=[solved] * 36 + [late] * 4,
        T2=[local] * 12 + [early] * 4 + [both_signs] * 4,
    )
    claims = claims_table([("m", "formulas", logic_claims(scores))]).set_index("id")
    assert claims.loc["D5", "value"].tolist() == pytest.approx([(8 / 2 + 6) / 20, 6 / 20])
    on_t1 = halves(pd.Series([1] * 36 + [0] * 4))[1].mean()
    assert claims.loc["D6", "value"].tolist() == pytest.approx([on_t1 - 4 / 20, 12 / 16])
    assert claims.loc["D6", ["n", "rests_on"]].to_numpy().tolist() == [[40, "T1, T2"], [16, "T2"]]
    assert "at layer 3" in claims.loc["D6", "quantity"].iloc[0]
    assert verdicts(claims.reset_index()) == ["does not hold", "holds", "holds"]


POOLED = "all, transcribe", "all, translate"


def test_speech_claims_leave_out_english_and_clips_without_a_reference():
    clips = pd.DataFrame({"item": range(14), "language": ["fr"] * 13 + ["en"], "path": "p"})
    clips = clips.assign(sentence="un chat", translation=["a cat"] * 12 + ["", "un chat"])
    tasks = pd.DataFrame({"task": ["transcribe", "translate"]})
    raw = at_layers(clips.merge(tasks, how="cross"), 5)
    rows = pd.concat([raw, raw.assign(lens="tuned")], ignore_index=True)
    translating = (rows["task"] == "translate") & (rows["language"] != "en")
    emerged = rows["layer"] >= 2 + translating * (1 + (rows["lens"] == "raw"))
    said = rows["sentence"].mask(translating, "a cat")
    rows["output"] = said.where(emerged | (rows["item"] == 0), "")
    scores = speech.score(rows, right=0.1, unrelated=0.2, repeats=3)
    tables = speech_summary.summarise(scores, NONE, 0.1, 3)
    pooled = tables["emergence"].query("language == 'all'")
    assert pooled[["value", "n"]].to_numpy().tolist() == [[2, 14], [4, 12]]
    assert tables["claims"][["id", "lens", "data", "value", "n"]].to_numpy().tolist() == [
        ["D9", "raw", "fr", 2, 12],
        ["D10", "raw", "fr, en", 13 / 14, 14],
        ["D9", "tuned", "fr", 1, 12],
    ]
    assert verdicts(tables["claims"]) == ["holds", "holds"]
    assert 2 * len(tables["errors"]) == len(tables["tuned"])
    settled = tables["settling"].query("lens == 'raw' and layer == 2 and measure == 'settled'")
    assert settled.set_index("dataset")["value"]["all, translate"] == pytest.approx(1 / 12)
    assert set(tables["by_item"]["dataset"]) == set(settled["dataset"]) - set(POOLED)
    drawn = dict(speech_figures.draw(tables))
    for kind in ("settling", "exits"):
        assert [axes.get_title() for axes in drawn[kind].axes] == [f"m: {own}" for own in POOLED]


def translated(dataset, language, first_good):
    rows = at_layers(pd.DataFrame({"item": range(12), "source": "s", "reference": "a b c d e"}), 5)
    is_good = (rows["layer"] >= first_good) | (rows["item"] % 3 == 0)
    rows = rows.assign(dataset=dataset, source_language="en", target_language=language, prompt="")
    return translation.score(rows.assign(output=rows["reference"].where(is_good, "x x x x x")))


def summarised(*parts, ted=NONE, own_files=()):
    enabled = {"comet": False, "delta_ted": len(ted) > 0}
    scores = pd.concat(parts, ignore_index=True)
    return translation_summary.summarise(scores, NONE, ted, NONE, ["xh"], own_files, enabled, 2)


def test_translation_claims_state_what_they_rest_on():
    french, xhosa = translated("en-fr", "fr", 2), translated("en-xh", "xho_Latn", 4)
    ted = french[["model", "dataset", "lens", "item", "layer"]]
    claims = summarised(french, xhosa, ted=ted.assign(delta_ted=-1 - ted["item"] % 2))["claims"]
    # A bad output repeats 4 times too often, and 2 in 3 outputs of a bad layer are bad.
    repetition = 4 * 2 / 3 * (5 / 6 - 1 / 4)
    assert claims["value"].tolist() == pytest.approx([2 / 3, repetition, -1.5])
    assert claims[["n", "rests_on"]].to_numpy().tolist() == [[24, ""], [24, ""], [12, "en-fr"]]
    assert verdicts(claims) == ["holds", "holds"]

    tables = summarised(french)
    reasons = ["no direction goes into a low-resource language", "", "ΔTED is off"]
    assert tables["claims"]["reason"].tolist() == reasons
    assert set(tables["metrics"]["status"]) == {"off in this run"}


def test_two_files_of_one_size_are_not_paired_as_two_flores_directions_are():
    parts = translated("a", "fr", 4), translated("b", "xh", 4)
    shared, apart = (
        summarised(*parts, own_files=own)["claims"].iloc[0] for own in ([], ["a", "b"])
    )
    assert (shared["low"], shared["high"]) == (0, 0)
    assert apart["low"] < -0.2 < 0.2 < apart["high"]
