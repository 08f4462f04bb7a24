"""A user's table as items, and its scores, without the workflow."""

import re

import pandas as pd
import pytest
import tiny
import torch
from world import ROOT

import twinlens
from twinlens import TwinlensError, TwinlensWarning
from twinlens.metrics.scoring import judged
from twinlens.pipeline.plan import Plan
from twinlens.studies.tasks.items import TaskTable, read_task, task_items
from twinlens.studies.tasks.lenses import followed_answers
from twinlens.studies.tasks.scoring import answer_in
from twinlens.studies.tasks.summary import answers, differences

pytestmark = pytest.mark.filterwarnings("ignore:.*above that is left out")
TABLE = 'Quiz of May\n\nQuestion;Answer;Topic;score\n"Is {x}; null?";NA;b;7\n\nTwo?;2;;8\n'
COLUMNS = {"text": "question", "reference": "answer"}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "quiz.csv").write_text(TABLE)
    return tmp_path / "quiz.csv"


def plan(table, **file):
    file = {"path": str(table), "columns": COLUMNS} | file
    return Plan({"studies": "tasks", "tasks": {"files": {"quiz": file}}}, ROOT)


def items_of(path, template=None, columns=None, **cells):
    pd.DataFrame({"reference": ["x"]} | cells).to_csv(path, index=False)
    return task_items(TaskTable(path, columns or {}, template), None)


def test_rows_keep_their_order_their_place_and_their_other_columns(table):
    items = task_items(TaskTable(table, COLUMNS, "{{Q}} {topic}{text}"), "topic")
    assert items["prompt"].tolist() == ["{Q} bIs {x}; null?", "{Q} Two?"]
    assert items["references"].tolist() == [["NA"], ["2"]]
    assert items[["item", "row", "group"]].to_numpy().tolist() == [[0, 4, "b"], [1, 6, "(none)"]]
    assert list(items)[-3:] == ["Answer", "Topic", "input_score"]


@pytest.mark.parametrize(
    ("template", "cell", "prompt"),
    [
        ("{n:.2f}", "3.14159", "3.14"),
        ("{n:03} {n:,}", "1234", "1234 1,234"),
        ("{n:03}", "5", "005"),
        ("{n:>6}", "02134", " 02134"),
        ("{n}?", '["red", "blue"]', "red, blue?"),
        ("A {n[0]} B {n[1]} C {n[2]}", '["red", "blue"]', "A red B blue C "),
        ("See {n}", "[1]", "See [1]"),
    ],
)
def test_a_template_formats_numbers_and_sets_out_lists(table, template, cell, prompt):
    assert items_of(table, template, n=[cell])["prompt"].tolist() == [prompt]


def test_a_cell_may_list_answers_and_a_users_column_never_stands_in_for_ours(table):
    theirs = {name: ["1"] for name in ("probability", "rank", "expert", "lead", "truncated")}
    items = items_of(table, prompt=["Q"], reference=['["four", 4]'], **theirs)
    assert (items["prompt"][0], items["references"][0]) == ("Q", ["four", "4"])
    assert list(items)[-5:] == [f"input_{name}" for name in theirs]


def test_a_versus_goes_through_the_template(table):
    items = items_of(table, "{q} {text}", {"versus": "b"}, q=["Go:"], text=["one"], b=["two"])
    assert items[["prompt", "versus"]].to_numpy().tolist() == [["Go: one", "Go: two"]]


@pytest.mark.parametrize(
    ("file", "key", "message"),
    [
        ({"columns": {}}, "columns", "needs a column 'text' or 'prompt' or 'path'"),
        ({"columns": {"text": "question"}}, "columns", "needs a column 'reference'"),
        ({"columns": COLUMNS | {"contrast": "answer"}}, "columns", "also its reference"),
        ({"columns": COLUMNS | {"contrast": "topic"}}, "columns", "line 6, has no 'topic'"),
        ({"columns": COLUMNS | {"blank": "answer"}}, "columns", "no 'NA' in its prompt"),
        ({"prompt": "{questoin}"}, "prompt", "questoin"),
        ({"prompt": "{text}{score:.2q}"}, "prompt", "cannot be shown as"),
        ({"prompt": "{text!r}"}, "prompt", "may have formats like"),
        ({"prompt": "No column"}, "prompt", "must name columns"),
        ({"prompt": "{text"}, "prompt", "lone brace"),
        ({"group": "theme"}, "group", "theme"),
        ({"metric": "rouge"}, "metric", "Unknown metric"),
        ({"metric": "mine.py:overlap"}, "metric", "no file 'mine.py'"),
        ({"path": "nowhere.csv"}, "path", "no file 'nowhere.csv'"),
        ({"columns": {"path": "question", "reference": "answer"}}, "path", "There is no file"),
    ],
)
def test_a_fault_is_named_by_its_key_before_any_job(table, file, key, message):
    with pytest.raises(TwinlensError, match=rf"tasks\.files\.quiz\.{key}: .*{re.escape(message)}"):
        plan(table, **file)


def test_a_prompt_that_shows_the_answer_is_warned_of(table):
    with pytest.warns(TwinlensWarning, match="holds the reference"):
        plan(table, prompt="{text} {answer}")


def test_the_example_gives_way_to_a_users_table_and_other_presets_have_no_task(table):
    assert Plan({}, ROOT).studies["tasks"].pairs() == [("flan-t5-small", "example")]
    assert plan(table).studies["tasks"].pairs() == [("flan-t5-small", "quiz")]
    assert "tasks" not in Plan({"preset": "laptop"}, ROOT).config.studies


def test_no_tested_item_is_fitted_on(table, tmp_path):
    prompts = [f"{word} {number}" for number in range(10) for word in ("Text", "text")]
    pd.DataFrame({"text": prompts, "reference": "x"}).to_csv(table, index=False)
    (tmp_path / "more.csv").write_text("text\nTEXT 1\nnew\nnew\n")
    sizes = {"count": None, "fit_count": 400, "seed": 0}
    tested, fit = read_task(table, {}, None, None, **sizes)
    assert tested["item"].is_monotonic_increasing
    assert len(tested) == 10
    assert set(fit["prompt"].str.lower()) == set(prompts[1::2]) - set(tested["prompt"].str.lower())
    tested, fit = read_task(table, {}, None, None, tmp_path / "more.csv", **sizes)
    assert (len(tested), fit["prompt"].tolist()) == (20, ["new"])


def scored(name, layers, items, right):
    rows = pd.MultiIndex.from_product([range(items), layers], names=["item", "layer"])
    rows = rows.to_frame(index=False).assign(model=name, dataset="d", lens="raw", truncated=False)
    rows = rows.assign(output=rows.eval(right), top_layer=max(layers))
    return judged(rows, ["True"] * items, "exact")


def test_models_of_different_depth_are_compared_on_their_shared_items():
    first = scored("a", range(3), 30, "item < 5 * layer")
    table = differences(pd.concat([first, scored("b", range(5), 20, "item < 3 * layer")]))
    assert table["baseline_layer"].tolist() == [0, 0, 1, 2, 2]
    assert table["value"].tolist() == pytest.approx([0, 3 / 20, 1 / 20, -1 / 20, 2 / 20])
    assert set(table["n"]) == {20}
    assert table["low"].iloc[-1] == 0  # paired: on no item is b the worse


def test_a_written_answer_meets_the_other_models_top_layer():
    chat, t5 = scored("chat", [3], 16, "item < 12"), scored("t5", range(9), 16, "item < layer + 2")
    assert differences(pd.concat([chat, t5]))["value"].tolist() == [-2 / 16]
    both = pd.concat([t5.assign(lead=1.0), chat.assign(lead=chat["item"] - 3.5)])
    table = answers(both).query("model == 'chat'").set_index("measure")
    assert table[["value", "difference"]].T.to_dict("list") == {
        "reference over contrast": [12 / 16, -4 / 16],
        "exact match": [12 / 16, 2 / 16],
        "contains": [12 / 16, 2 / 16],
    }


@pytest.mark.parametrize(
    ("written", "reference", "to_clause", "answer"),
    [
        (" Paris, and then", "Paris", True, "Paris"),
        ("\n1,000.5. So", "4", True, "1,000.5"),
        (" Washington, D.C.\nNext", "Washington, D.C.", True, "Washington, D.C."),
        (" Ja, gut. Danke\nEnglish:", "Ja", False, "Ja, gut. Danke"),
    ],
)
def test_a_continuation_ends_where_its_answer_does(written, reference, to_clause, answer):
    assert answer_in(written, [reference], to_clause=to_clause) == answer


def test_a_decoder_only_model_is_weighed_on_the_whole_of_its_likeliest_reference():
    network, tokenizer = model = twinlens.load(tiny.decoder("llama"))

    def plain(answer):
        ids, start = tokenizer(f'Say "{answer}').input_ids, len(tokenizer('Say "').input_ids)
        logprobs = network(torch.tensor([ids])).logits[0].log_softmax(1)
        return sum(logprobs[at - 1, ids[at]].item() for at in range(start, len(ids)))

    items = pd.DataFrame({"item": [7], "prompt": 'Say "', "references": [["1985", "19"]]})
    top = followed_answers(model, items.assign(contrast="1873"), chat=False)["outputs"].iloc[-1]
    assert top["reference_logprob"] == pytest.approx(plain("19"), abs=1e-3)
    assert top["lead"] == pytest.approx(plain("19") - plain("1873"), abs=1e-3)
    assert (top["item"], top["leads"]) == (7, False)
    longer = followed_answers(model, items.assign(contrast="1973"), chat=False)["outputs"]
    assert longer["lead"].isna().tolist() == [True] * len(network.model.layers)
