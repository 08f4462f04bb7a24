"""The study's steps in order, on a tiny model whose answers are mostly declared right."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import plain_ffn
import pytest
import tiny
import torch
from ffn_cases import assert_rows_equal

from twinlens import TwinlensError, TwinlensWarning, ffn_lens
from twinlens.ffn.names import LATENT, MAIN_STAGES, SEMANTIC
from twinlens.lm.model import language_model
from twinlens.studies.ffn import variants
from twinlens.studies.ffn.ablation import ablate, origins
from twinlens.studies.ffn.claims import uncertainty
from twinlens.studies.ffn.comparison import compare_readings, compared_items
from twinlens.studies.ffn.extraction import extract
from twinlens.studies.ffn.figures import draw
from twinlens.studies.ffn.items import check_own_words, muse_entries, own_entries, prompted_items
from twinlens.studies.ffn.judging import judge
from twinlens.studies.ffn.labelling import ADDED, label_compared, label_stages, lens_table
from twinlens.studies.ffn.readings import papers_lens, read_layers
from twinlens.studies.ffn.summary import readings_table, summarise
from twinlens.views.saving import save_figures


def entries(words):
    return pd.DataFrame(
        {
            "source": words,
            "listed": [[f"{w}o"] for w in words],
            "answers": [[f"{w}o"] for w in words],
        }
    )


LEXICON = pd.DataFrame(
    [["sense", "en", "aaa", "1-n"]], columns=["relation", "language", "word", "other"]
)
PAPERS = {"reading": "span", "centre": False}


@contextmanager
def lens_on(pair, k=4):
    with language_model(pair) as lm:
        yield lm, papers_lens(lm.anatomy, k, "folded")


@pytest.fixture(scope="module", params=["gemma2", "qwen2_moe"])
def study(request):
    pair = tiny.decoder(request.param, num_hidden_layers=6)
    items = prompted_items(
        entries([letter * 3 for letter in "abcdefghijkl"]), "translation", "es", 12, 1, 2, 0
    )
    with lens_on(pair) as (lm, lens):
        batches = zip(*extract(lm, items, 16, 3), strict=True)
        answers, layers = (pd.concat(part, ignore_index=True) for part in batches)
        judged = judge(items, answers).assign(correct=lambda rows: rows["item"] < 9)
        [(readings, subspaces)] = read_layers(lm, lens, [layers], judged, 0)
    return pair, judged, layers, readings, subspaces


@pytest.fixture(scope="module")
def staged(study):
    """Two layers of each stage, in order."""
    return study[2].assign(stage=lambda rows: np.array(MAIN_STAGES)[rows["layer"] // 2])


@pytest.fixture(scope="module")
def harm(study, staged):
    with lens_on(study[0]) as given:
        return ablate(*given, study[1].query("correct"), staged, 0)


@pytest.fixture(scope="module")
def traced_back(study, staged):
    with lens_on(study[0]) as given:
        return origins(*given, study[1].query("correct"), staged, 0)


def test_a_stages_push_is_traced_back_to_the_source_word(study, traced_back):
    (model, tokenizer), item = study[0], study[1].iloc[0]
    ids, blanked = tokenizer(item["prompt"])["input_ids"], copy.deepcopy(model)
    start = 1 + item["prompt"].rindex(item["source"])

    def blank(module, _, embedded):
        embedded[:, start : start + 3] = module.forward(torch.arange(tiny.VOCABULARY)).mean(0)

    blanked.get_input_embeddings().register_forward_hook(blank)
    seen, second = plain_ffn.Pass(model, ids), plain_ffn.Pass(blanked, ids)
    direction, lost = seen.direction(item["target"]), 0
    for layer, other in zip(seen.layers[2:4], second.layers[2:4], strict=True):
        units, pushes = layer.critical(direction, 4)
        lost += sum(pushes) - layer.push(units, direction, other.residual).item()
    rows = traced_back.set_index(["item", "stage", "blanked"])["push_lost"]
    assert rows[item["item"], SEMANTIC, variants.SOURCE_WORD] == pytest.approx(lost, abs=2e-3)
    assert len(rows) == 9 * 3 * 2 and rows.is_unique


@pytest.mark.parametrize(
    ("reading", "options"),
    [
        (variants.LENS, {"k": 4, **PAPERS}),
        (variants.DOUBLE_K, {"k": 8, **PAPERS}),
        (variants.ERASURE, {"k": 4, "reading": "erasure"}),
        (variants.WEIGHTED, {"k": 4}),
        ("keys=raw", {"k": 4, "keys": "raw", **PAPERS}),
        ("direction=raw", {"k": 4, "direction": "raw", **PAPERS}),
    ],
)
def test_readings_from_storage_equal_the_library(study, reading, options):
    pair, judged, _, readings, _ = study
    direct = ffn_lens(pair, judged["prompt"], **options)
    both = readings[readings["reading"] == reading].merge(direct, on=["item", "layer"])
    assert len(both) > 20
    for column in ("tokens", "units"):
        assert both[f"{column}_x"].tolist() == both[f"{column}_y"].tolist()


def test_the_table_to_look_at_is_the_librarys_default(study):
    pair, judged, layers, readings, _ = study
    shown = lens_table(judged.sort_values("item"), layers[ADDED], readings, ["weighted"])
    direct = ffn_lens(pair, judged.sort_values("item")["prompt"], k=4)
    assert_rows_equal(shown, direct.filter(shown.columns))
    assert {"units", "token_ids", "contribution"} <= set(shown)
    np.testing.assert_allclose(
        *(own["attention_contribution"] for own in (shown, direct)), atol=1e-4
    )


def test_stored_parts_sum_to_the_logit(study):
    _, judged, layers, _, _ = study
    by_layers = layers.groupby("item")[["attention", "contribution"]].sum().sum(axis=1)
    total = judged["embedding"] + judged["bias"] + by_layers
    assert total.tolist() == pytest.approx(judged["logit"].tolist(), abs=1e-3)


def test_twice_k_is_never_cut_in_silence(study):
    pair, judged, layers, _, _ = study
    with lens_on(pair) as (lm, lens):
        too_many = replace(lens, k=lm.anatomy.active_units // 2 + 1)
        with pytest.warns(TwinlensWarning, match=f"Twice k is {2 * too_many.k}"):
            [(readings, _)] = read_layers(lm, too_many, [layers], judged, 0)
    assert {variants.HALF_K, variants.DOUBLE_K} & set(readings["reading"]) == {variants.HALF_K}


@pytest.fixture(scope="module")
def compared(study):
    pair, judged, layers, _, _ = study
    with lens_on(pair) as given:
        rows = compare_readings(*given, compared_items(judged, 4, 0), layers, 0)
    return label_compared(rows, judged, layers, LEXICON, 1, "broad")


def test_faithfulness_matches_its_definitions(study, compared):
    (model, tokenizer), judged = study[:2]
    other, item = compared_items(judged, 4, 0).iloc[:2].to_dict("records")
    ids = tokenizer(item["prompt"])["input_ids"]
    seen = plain_ffn.Pass(model, ids)
    layer = seen.layers[4]
    elsewhere = plain_ffn.Pass(model, tokenizer(other["prompt"])["input_ids"]).layers[4].residual
    direction = seen.direction(item["target"], centre=True)
    units, _ = layer.critical(direction, 4)

    def push(residual):
        return layer.push(units, direction, residual).item()

    rows = compared[(compared["item"] == item["item"]) & (compared["layer"] == 4)]
    assert len(rows) == 11
    for row in rows.itertuples():
        directions = seen.token_directions[row.token_ids].T
        on_tokens = directions @ torch.linalg.pinv(directions)
        erased = layer.residual - on_tokens @ layer.residual
        copied = elsewhere + on_tokens @ (layer.residual - elsewhere)

        def erase(_, inputs, erased=erased):
            return torch.cat([inputs[0][:, :-1], erased[None, None]], 1)

        with layer.norm.module.register_forward_pre_hook(erase):
            after = plain_ffn.logits_of(seen.model, ids)[-1]
        effect = (seen.logits.log_softmax(0) - after.log_softmax(0))[item["target"]].item()
        expected = [push(layer.residual) - push(erased), push(copied) - push(elsewhere), effect]
        assert [row.push_lost, row.push_carried, row.effect] == pytest.approx(expected, abs=2e-3)
        assert row.gap == pytest.approx(push(layer.residual) - push(elsewhere), abs=2e-3)

    tokens = compared[compared["layer"] == 4].set_index(["item", "reading", "control"])["token_ids"]
    shuffled = tokens[item["item"], variants.ERASURE, variants.OTHER_ITEM]
    assert shuffled == tokens[other["item"], variants.ERASURE, variants.NO_CONTROL]
    assert tokens[item["item"], variants.ERASURE, variants.NO_CONTROL] == (
        seen.erasure(layer, units, direction).topk(5).indices.tolist()
    )


def test_a_stride_measures_the_same_effects_in_fewer_layers(study, compared):
    pair, judged, layers, _, _ = study
    with lens_on(pair) as given:
        effects = compare_readings(*given, compared_items(judged, 4, 0), layers, 0, 3)["effect"]
    assert effects.notna().mean() == pytest.approx(1 / 3)
    assert effects.dropna().tolist() == pytest.approx(
        list(compared["effect"][effects.notna()]), abs=1e-4
    )


def test_the_table_of_readings_divides_sums(compared):
    rows = compared.assign(stage=SEMANTIC, push=compared["item"] + 1.0, push_lost=0.5)
    rows.loc[rows["reading"] == variants.LOGIT_LENS, ["stage", "push_lost"]] = LATENT, 0.25
    table = readings_table(rows).set_index(["reading", "control", "measure"]).sort_index()
    erasure, whole = table.loc[variants.ERASURE], rows["push"].mean()
    assert erasure.loc[(variants.NO_CONTROL, "push lost"), "value"] == pytest.approx(0.5 / whole)
    lead = erasure.loc["minus the logit lens", "value"]
    assert lead[["push lost", SEMANTIC]].tolist() == pytest.approx([0.25 / whole, 1])
    assert erasure.loc[(variants.NO_CONTROL, SEMANTIC), "low"] == pytest.approx(0.025**0.25)


def test_labels_cover_every_reading_of_the_helpful_layers(study):
    _, judged, layers, readings, _ = study
    counts = label_stages(judged, layers, readings, LEXICON, 1, "broad", 0)[
        "reading"
    ].value_counts()
    for ours in (variants.ERASURE, variants.WEIGHTED):
        assert counts.pop(ours) == (layers["centred_contribution"] > 0).sum()
    helpful = layers[layers["contribution"] > 0]
    assert counts[[variants.LENS, variants.BLIND]].tolist() == [len(helpful)] * 2
    assert set(counts.drop([variants.LENS, variants.BLIND])) == {(helpful["item"] < 9).sum()}
    assert len(counts) == 13


def test_ablating_critical_units_removes_more_than_random_ones(harm, staged):
    assert len(harm) == 9 * 3 * 3
    drop = harm.groupby("condition")["logit_drop"].mean()
    assert drop[variants.CRITICAL] > 2 * abs(drop[variants.RANDOM_UNITS])
    row = harm[
        (harm["item"] == 0) & (harm["stage"] == LATENT) & (harm["condition"] == variants.CRITICAL)
    ]
    stored = staged.query("item == 0 and layer < 2")["unit_contributions"]
    assert row["direct_logit"].item() == pytest.approx(sum(values[:4].sum() for values in stored))


def test_the_matched_run_ablates_as_many_layers_of_each_stage(study, staged):
    pair, judged = study[:2]
    uneven = staged.query("item == 0").assign(stage=[LATENT] * 4 + list(MAIN_STAGES[1:]))
    with lens_on(pair) as given:
        rows = ablate(*given, judged, uneven, 0).set_index(["condition", "stage"]).sort_index()
    assert rows.loc[variants.CRITICAL, "layers"][list(MAIN_STAGES)].tolist() == [4, 1, 1]
    assert rows.loc[variants.MATCHED, "layers"].tolist() == [1, 1, 1]

    table = ffn_lens(pair, judged.loc[0, "prompt"], k=4, **PAPERS)
    matched = rows.loc[variants.MATCHED, LATENT]
    pushes = table["unit_contributions"].map(sum)
    [layer] = table[np.isclose(pushes, matched["direct_logit"], atol=1e-4)].to_dict("records")
    pairs = zip(layer.get("experts", [-1] * 4), layer["units"], strict=True)
    ids = pair[1](judged.loc[0, "prompt"])["input_ids"]
    before, after = (
        plain_ffn.ablated_logits(pair[0], ids, units).softmax(0)[layer["target"]].item()
        for units in ([], [(layer["layer"], -1, *unit) for unit in pairs])
    )
    assert layer["layer"] < 4
    assert matched["probability_drop"] == pytest.approx(before - after, abs=1e-4)
    assert matched["log_perplexity_rise"] == pytest.approx(np.log(before / after), abs=1e-3)


def test_the_summary_and_its_figures(study, staged, harm, traced_back, compared, tmp_path):
    _, judged, layers, readings, subspaces = study
    names = [*readings["reading"].unique(), variants.SHUFFLED, variants.BLIND]
    stages = staged[["item", "layer", "stage"]].merge(pd.DataFrame({"reading": names}), how="cross")
    stages.loc[stages["reading"] == variants.SHUFFLED, "stage"] = LATENT
    given = {"judged": judged, "layers": layers, "stages": stages, "subspaces": subspaces}
    given |= {"ablation": harm, "readings": readings, "compared": compared, "origins": traced_back}
    nothing = dict.fromkeys(["subspaces", "ablation", "origins", "compared"], pd.DataFrame())
    none_right = given | nothing | {"judged": judged.assign(correct=False)}
    unanswered = summarise([("weak", "words", none_right)], 4, 0, 20)
    assert set(unanswered["claims"].query("id == 'F2'")["reason"]) == {"no answer was right"}
    assert unanswered["overall"].loc[0, "high"] == pytest.approx(1 - 0.025 ** (1 / 10))
    tables = summarise([("tiny", "words", given)], 4, 0, 20)

    overall = tables["overall"].set_index("measure")["value"]
    assert overall["accuracy"] == 9 / 10  # two of the twelve words are kept for shots
    assert overall["ffn_share"] == pytest.approx(
        layers["contribution"].sum() / judged["logit"].sum()
    )
    claims = tables["claims"].groupby("id")["value"].agg(list)
    assert claims["F2"] == pytest.approx([2, 2, 1 / 3, 1 / 3, 0, 0, 0, 2, 2])
    beside = tables["claims"].query("id == 'F2' and not judged")["quantity"]
    assert beside.str.contains("with direction=").tolist() == [True, True]
    assert set(tables["examples"]["reading"]) == {"span", "erasure", "weighted"}
    counts = tables["stage_counts"].set_index(["reading", "stage", "measure"])
    assert counts.loc[(variants.LENS, SEMANTIC, "mean_layer"), ["value", "n"]].tolist() == [2.5, 9]
    save_figures(draw, tables, tmp_path, "colorblind", 30)
    assert len(list(tmp_path.glob("*.png"))) == 11


def test_lambda_is_chosen_on_other_items_and_helps_when_the_flag_does():
    rng = np.random.default_rng(0)
    correct = rng.random(300) < 0.5
    noise = {name: 1 + rng.random(300) for name in ("entropy", "margin", "top_probability")}
    items = pd.DataFrame({"source": range(300), "correct": correct, "unmapped": ~correct, **noise})
    table = uncertainty(items, 100, 0)[0].set_index("method")
    assert set(table["n"]) == {200}
    assert table.loc["hybrid", ["value", "lambda"]].tolist() == [1, 1]
    assert table.loc["hybrid minus entropy", "low"] > 0.3
    undefined, _ = uncertainty(items.assign(correct=True), 100, 0)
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


def test_each_entry_leads_back_to_its_rows_and_keeps_the_other_columns(tmp_path):
    path = tmp_path / "words.csv"
    path.write_text("Word,Spanish,level,task\ndog,perro,A1,x\n\ncat,gato,A2,y\ndog,can,C1,z\n")
    with pytest.raises(TwinlensError, match=r"'source'.*'Word', 'Spanish'"):
        check_own_words(path, "translation")
    words = own_entries(path, "translation", {"source": "Word", "answer": "Spanish"})
    items = prompted_items(words, "translation", "es", 2, 1, 1, 0).sort_values("row")
    assert items[["source", "row", "rows", "level", "input_task"]].to_numpy().tolist() == [
        ["dog", 2, [2, 5], "A1", "x"],
        ["cat", 4, [4], "A2", "y"],
    ]


def test_doubtful_clues_are_warned_of_by_row(tmp_path):
    path = tmp_path / "cloze.csv"
    rows = [
        "dog,perro,A ___ barks",
        "cat,gato,It purrs",
        "ox,buey,The Ox is a ___",
        "ant,a,pants ___",
    ]
    path.write_text("\n".join(["source,answer,clue", *rows]))
    with pytest.warns(TwinlensWarning, match="no effect without `task: cloze`"):
        check_own_words(path, "translation")
    with pytest.warns(TwinlensWarning) as caught:
        check_own_words(path, "cloze")
    assert [str(warning.message).split(": ")[1] for warning in caught] == [
        "the clue has no blank in row 3.",
        "the clue holds its own word or answer in row 4.",
    ]


def test_a_prompt_of_the_users_in_a_chat():
    model, tokenizer = tiny.decoder("llama")
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}"
    question = "{source} in {language}: "
    items = prompted_items(entries(["one", "two"]), "translation", "es", 1, 1, 1, 0, question, True)
    assert items.loc[0, "prompt"] == "two in Spanish: twoo\none in Spanish:"
    with language_model((model, tokenizer)) as lm:
        [(answers, layers)] = extract(lm, items, 16, 1)
    read = f"[user]Complete the last line.\n{items.loc[0, 'prompt']};[assistant]one in Spanish:"
    assert answers.loc[0, "chat_text"] == read
    tokenizer = tiny.byte_tokenizer("$A")
    expected = ffn_lens((model, tokenizer), read, centre=False)["contribution"]
    assert layers["contribution"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_whole_answer_is_judged_after_folding():
    items = pd.DataFrame({"item": range(4), "listed": [["時間"], ["Straße"], ["pé"], ["casa"]]})
    items["answers"] = [*items["listed"][:3], ["casa", "hogar"]]
    judged = judge(
        items, pd.DataFrame({"item": range(4), "answer": ["时间", "STRASSE", "pe", "hogar"]})
    )
    assert judged["correct"].tolist() == [True, True, False, True]
    assert judged["correct_listed"].tolist() == [True, True, False, False]
