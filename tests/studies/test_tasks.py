"""A user's table as items, and its scores, without running a model."""

import re

import pandas as pd
import pytest
import tiny
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers
from world import ROOT

from twinlens import TwinlensError, TwinlensWarning
from twinlens.metrics.scoring import judged
from twinlens.pipeline.plan import Plan
from twinlens.studies.tasks.differences import differences
from twinlens.studies.tasks.first_tokens import continued
from twinlens.studies.tasks.items import read_inputs, split_items, task_items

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


def test_rows_keep_their_order_their_place_and_their_other_columns(table):
    items = task_items(table, "topic", COLUMNS, "{{Q}} {text}")
    assert items["prompt"].tolist() == ["{Q} Is {x}; null?", "{Q} Two?"]
    assert items["references"].tolist() == [["NA"], ["2"]]
    assert items[["item", "row", "group"]].to_numpy().tolist() == [[0, 4, "b"], [1, 6, "(none)"]]
    assert list(items)[-3:] == ["Question", "Topic", "score_input"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"columns": {}}, "needs a column 'text' or 'path'"),
        ({"prompt": "{questoin}"}, "questoin"),
        ({"prompt": "{topic}: {text}"}, "line 6, has no 'Topic'"),
        ({"prompt": "No column"}, "must name columns"),
        ({"prompt": "{text"}, "lone brace"),
        ({"group": "theme"}, "theme"),
        ({"metric": "rouge"}, "tasks.files.quiz.metric: Unknown metric"),
        ({"path": "nowhere.csv"}, "no file 'nowhere.csv'"),
        ({"columns": {"path": "question", "reference": "answer"}}, "There is no file"),
    ],
)
def test_a_fault_is_named_before_any_job(table, file, message):
    with pytest.raises(TwinlensError, match=re.escape(message)):
        plan(table, **file)


def test_a_prompt_that_shows_the_answer_is_warned_of(table):
    with pytest.warns(TwinlensWarning, match="holds the reference"):
        plan(table, prompt="{text} {answer}")
    with pytest.warns(TwinlensWarning, match="only repeats the prompt"):
        plan(table, prompt="Is it NA or 2? {text}", metric="contains")


def test_the_example_gives_way_to_a_users_table_and_other_presets_have_no_task(table):
    assert Plan({}, ROOT).studies["tasks"].pairs() == [("flan-t5-small", "example")]
    assert plan(table).studies["tasks"].pairs() == [("flan-t5-small", "quiz")]
    assert "tasks" not in Plan({"preset": "laptop"}, ROOT).config.studies


def test_no_tested_item_is_fitted_on(tmp_path):
    prompts = [f"{word} {number}" for number in range(10) for word in ("Text", "text")]
    items = pd.DataFrame({"item": range(20), "prompt": prompts})
    (tmp_path / "more.csv").write_text("text\nTEXT 1\nnew\nnew\n")
    tested, fit = split_items(items, None, None, 400, 0)
    assert tested["item"].is_monotonic_increasing
    assert len(tested) == 10
    assert set(fit["prompt"].str.lower()) == set(prompts[1::2]) - set(tested["prompt"].str.lower())
    tested, fit = split_items(items, read_inputs(tmp_path / "more.csv", {}, None), None, 400, 0)
    assert (len(tested), fit["prompt"].tolist()) == (20, ["new"])


def test_models_of_different_depth_are_compared_on_their_shared_items():
    def model(name, layers, items, right):
        rows = pd.MultiIndex.from_product([range(items), range(layers)], names=["item", "layer"])
        rows = rows.to_frame(index=False).assign(model=name, dataset="d", lens="raw")
        return judged(rows.assign(output=rows.eval(right)), ["True"] * items, "exact")

    first, deeper = model("a", 3, 30, "item < 5 * layer"), model("b", 5, 20, "item < 3 * layer")
    table = differences(pd.concat([first, deeper]))
    assert table["baseline_layer"].tolist() == [0, 0, 1, 2, 2]
    assert table["value"].tolist() == pytest.approx([0, 3 / 20, 1 / 20, -1 / 20, 2 / 20])
    assert set(table["n"]) == {20}
    assert table["low"].iloc[-1] == 0  # paired: on no item is b the worse


def test_the_answers_first_token_is_never_a_bare_space():
    words = Tokenizer(models.WordLevel({"is": 0, " Paris": 1, " ": 2, "4": 3}, "is"))
    words.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(), pre_tokenizers.Split(" ", "merged_with_next")]
    )
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=words)
    assert continued(tokenizer, "is", "Paris") == continued(tokenizer, "is ", "Paris")
    assert continued(tokenizer, "is", "Paris") == ("is", " Paris")
    assert continued(tokenizer, "is", "4") == ("is ", "4")
    assert continued(tiny.byte_tokenizer(), 'Spanish: "', "casa") == ('Spanish: "', "casa")
