import pandas as pd
import pytest

from twinlens.datasets.lexicon import load_lexicon
from twinlens.datasets.sources import packaged
from twinlens.datasets.wordnet import read_senses
from twinlens.ffn.names import LATENT, OTHER, SELF_EMPHASIS, SEMANTIC
from twinlens.ffn.stages import Lexicon, spells_answer, stage_of
from twinlens.studies.ffn.items import content_words

# Table 1 of the FFN Lens paper: a word, its answer, and the tokens of its three stages.
TABLE_1 = {
    ("small", "pequeño"): (
        ["ihad", "ita", "respir", "dos", "Estados"],
        ["小", ".small", "SMALL", "Tiểu", "klein"],
        ["pe", "Pe", "pe", "\xa0", "("],
    ),
    ("near", "próximo"): (
        ["\xa0in", "...\n", "/stdc", "\xa0s", "firmly"],
        ["closest", "close", "closer", "nearer", "nearest"],
        ["pr", "Pr", "pr", "-pr", "PR"],
    ),
    ("time", "hora"): (
        ["Werner", "enen", "Randall", "space", "SFML"],
        ["time", "time", "時間", "时间", "_time"],
        ["hor", "Hor", "and", "a", "hor"],
    ),
}


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon(load_lexicon("packaged"))


@pytest.mark.parametrize("words", TABLE_1)
@pytest.mark.parametrize("rule", ["broad", "paper"])
def test_the_papers_rows_are_the_three_stages_in_order(lexicon, words, rule):
    found = [stage_of(tokens, *words, lexicon, rule=rule) for tokens in TABLE_1[words]]
    assert found == [LATENT, SEMANTIC, SELF_EMPHASIS]


@pytest.mark.parametrize(
    ("tokens", "stage"),
    [
        ([" smaller"], SEMANTIC),
        (["Little"], SEMANTIC),
        (["petit"], SEMANTIC),
        (["small", "peque"], SELF_EMPHASIS),  # a tie
        (["small", "tiny", "little", "peque"], SEMANTIC),
        (["large"], OTHER),
        (["car", "automobile"], OTHER),
        (["dog", "chien"], OTHER),
        (["car", " Car", "moon"], LATENT),
        (["(", " ", "..."], LATENT),
    ],
)
def test_votes(lexicon, tokens, stage):
    assert stage_of(tokens, "small", "pequeño", lexicon) == stage


@pytest.mark.parametrize(
    ("tokens", "stage"),
    [
        (["moon", "bread", "horses", "xq", "("], OTHER),
        (["perro", "casa", "agua", "xq", "("], OTHER),
        (["perro", "maison", "bread", "moon", "("], LATENT),
        (["moon", " Moon", "MOON", "xq", "("], LATENT),
    ],
)
def test_unrelated_words_of_one_language_are_other_in_the_paper(lexicon, tokens, stage):
    assert stage_of(tokens, "small", "pequeño", lexicon, rule="paper") == stage
    assert stage_of(tokens, "small", "pequeño", lexicon) == LATENT


def test_min_votes(lexicon):
    stages = [stage_of(["small", "moon"], "small", "pequeño", lexicon, votes) for votes in (1, 2)]
    assert stages == [SEMANTIC, LATENT]


def test_a_blind_lexicon_does_not_know_the_reference(lexicon):
    blind = lexicon.without("es")
    assert lexicon.means("perro", "dog")
    assert not blind.means("perro", "dog")
    assert blind.means("chien", "dog")


@pytest.mark.parametrize(
    ("token", "answer", "expected"),
    [
        ("PRO", "próximo", True),
        ("p", "próximo", True),
        ("x", "próximo", False),
        ("間", "时间", True),
        (r"\xe6\x97", "时间", True),
        (r"\xe5\xb0", "时间", False),
        ("का", "काम", True),
        ("कि", "काम", False),
        ("ий", "линии", False),
        (" ", "a b", False),
    ],
)
def test_self_emphasis(token, answer, expected):
    assert spells_answer(token, answer) == expected


def test_content_words_leave_out_names_and_stop_words():
    words = content_words(read_senses(packaged("wn", "data/wordnet-3.0")))
    kept = pd.Index(["house", "eat", "small", "null", "paris", "david", "about", "be"]).isin(
        words.index
    )
    assert kept.tolist() == [True] * 4 + [False] * 4
