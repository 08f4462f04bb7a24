"""Prompts, targets, contrasts, positions and chats as token ids, and how they are batched."""

import pandas as pd
import pytest
import tiny
import torch
import transformers
from ffn_cases import PROMPTS, assert_rows_equal
from twinlens.lm.answers import finish_answers

from twinlens import TwinlensError, ffn_lens, logit_lens
from twinlens.lm import prompts as question
from twinlens.lm.anatomy import Anatomy
from twinlens.lm.passes import Batch
from twinlens.lm.planning import group_queries
from twinlens.lm.query import Query
from twinlens.lm.tokens import encode, token_text

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }};{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="module")
def pair():
    return tiny.decoder("llama")


@pytest.mark.filterwarnings("ignore:Only the first token")
def test_prompt_and_target_are_tokenised_together_with_one_bos(pair):
    tokenizer = tiny.byte_tokenizer(merges=[("Ġ", "P")])
    table = ffn_lens(
        (pair[0], tokenizer), ["is ", "is", "<s>is"], targets=["Paris", " Paris", " P"]
    )
    assert set(table["target_text"]) == {" P"}
    for item in (1, 2):
        assert_rows_equal(table[table["item"] == item], table[table["item"] == 0])


def test_two_answers_are_contrasted_where_they_first_differ(pair):
    table = ffn_lens(pair, "in", targets=" New York", contrast=" New Delhi")
    assert table.loc[0, ["target_text", "contrast_text"]].tolist() == ["Y", "D"]
    assert table.loc[0, "input_ids"] == pair[1]("in New ")["input_ids"]
    assert_rows_equal(table, ffn_lens(pair, "in New ", targets="Y", contrast="D"))


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ("ab", [[5], [3]]),  # the last token of its last occurrence
        ("all", [list(range(7)), list(range(4))]),
        ([-1, 0], [[0, 6], [0, 3]]),
        (["!", "x"], [[6], [1]]),
        ([[1, "!"], 2], [[1, 6], [2]]),
    ],
)
def test_positions(pair, positions, expected):
    table = logit_lens(pair, ["ab ab!", "xab"], positions=positions)
    assert table.groupby("item")["position"].unique().map(list).tolist() == expected


def test_a_position_is_read_as_the_last_token_of_its_prefix_however_many_are_asked(
    pair, monkeypatch
):
    monkeypatch.setattr(question, "POSITIONS_AT_ONCE", 2)
    table = ffn_lens(pair, "abcde", k=4, positions="all")
    prefixes = ffn_lens(pair, ["abcde"[:length] for length in range(1, 6)], k=4)
    assert_rows_equal(table[table["position"] > 0], prefixes)


def test_a_chat_goes_through_the_template_with_one_bos(pair):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.chat_template = TEMPLATE
    asked = [{"role": "user", "content": "hi"}]
    begun = [*asked, {"role": "assistant", "content": "ho"}]
    assert encode(tokenizer, asked) == tokenizer("[user]hi;[assistant]")["input_ids"]
    assert encode(tokenizer, begun) == tokenizer("[user]hi;[assistant]ho")["input_ids"]
    as_text = ffn_lens(pair, "[user]hi;[assistant]")
    pd.testing.assert_frame_equal(ffn_lens((pair[0], tokenizer), asked), as_text)


def test_a_token_that_the_model_lacks_is_named(pair):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_tokens([f"<new{number}>" for number in range(60)])
    with pytest.raises(TwinlensError, match="'<new59>', which the tokenizer knows"):
        ffn_lens((pair[0], tokenizer), "a<new59>")


def test_partial_characters_are_shown_as_bytes():
    tokenizer = tiny.byte_tokenizer()
    assert [token_text(tokenizer, id_) for id_ in tokenizer("小")["input_ids"][1:]] == [
        r"\xe5",
        r"\xb0",
        r"\x8f",
    ]
    pieces = transformers.LlamaTokenizer(
        vocab={"<unk>": 0, "<s>": 1, "</s>": 2, "<0xE5>": 3, "▁a": 4}, merges=[]
    )
    assert [token_text(pieces, id_) for id_ in (3, 4, 99)] == [r"\xe5", " a", ""]


@pytest.mark.parametrize("name", ["llama", "gemma3", "gpt2", "bloom", "opt"])
@torch.no_grad()
def test_answers_match_generate(name):
    model, tokenizer = tiny.decoder(name)
    ids = tokenizer(PROMPTS[:3])["input_ids"]
    written = [
        model.generate(torch.tensor([row]), max_new_tokens=5, do_sample=False)[0, len(row) :]
        for row in ids
    ]
    batch = Batch(Anatomy(model), [Query.at_last_token(0, row) for row in ids])
    batch.feed(batch.pending)
    answers = finish_answers(batch, tokenizer, [int(own[0]) for own in written], 5)
    for answer, own in zip(answers, written, strict=True):
        text = tokenizer.decode([t for t in own if t < len(tokenizer)], skip_special_tokens=True)
        assert answer == text.split('"')[0].split("\n")[0].strip()


@torch.no_grad()
def test_prompts_are_grouped_by_their_shots(pair):
    prompts = [[shots] * 60 + [word, word] for word in range(5) for shots in (7, 8)]
    queries = [Query.at_last_token(0, ids) for ids in prompts]
    assert group_queries(Anatomy(pair[0]), queries, 0) == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]


@torch.no_grad()
def test_every_prefix_of_a_long_text_is_planned_once(pair):
    queries = [Query.at_last_token(0, list(range(length))) for length in range(1, 1501)]
    groups = group_queries(Anatomy(pair[0]), queries, 0)
    assert sorted(index for group in groups for index in group) == list(range(1500))
