"""`plot`, `show` and the terminal, on every kind of table and however it was kept."""

import io

import made_up_tables as made_up
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from twinlens import TwinlensError, plot, show
from twinlens.views.plot.chain import graph
from twinlens.views.rows import prepared
from twinlens.views.terminal import print_layers
from twinlens.views.theme import drawable
from twinlens.views.wording import short_names

# For each kind of table, what its figure must say, and what the terminal must.
SAYS = {
    "ffn": ("span reading: tiny", "·Paris (5)"),
    "contrast": ("·Paris rather than ·Rome", "rather than ' Rome'"),
    "stages": ("Self Emphasis", "Self Emphasis"),
    "experts": ("0, 2", "0, 2"),
    "positions": ("·w2", "·w2"),
    "readings": ("rank 1,000", "logit"),
    "unnamed join": ("table 2", "table 2"),
    "many ffn": ("5 items", "Prompt number 4"),
    "logit": ("rank 100", "1,000"),
    "logit positions": ("target's probability", "·w1"),
    "decoder": ("the the the […]", "(empty)"),
    "sublayers": ("2 attention", "embedding"),
    "tuned": ("Lyon", "-6.0"),
    "many decoder": ("log-probability of the reference", "tuned"),
    "ablation": ("rank 4, predicts ·London", "9 random"),
    "many ablations": ("13 items", "·London"),
    "chain": ("layer 2, unit 41", "all other heads"),
    "scores": ("tuned", "18 to 22"),
}


def words(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("kind", made_up.EVERY_KIND)
def test_every_kind_of_table_is_drawn_and_printed(kind, capsys):
    table = made_up.EVERY_KIND[kind]()
    before = table.copy()
    drawn, printed = SAYS[kind]
    assert drawn in words(plot(table))
    print_layers(table)
    assert printed in capsys.readouterr().out
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("name", "start"), [("x.pdf", b"%PDF"), ("x.PNG", b"\x89PNG"), ("x.html", b"<!doctype")]
)
def test_a_file_has_the_format_that_its_name_says(tmp_path, name, start):
    show(made_up.chain()).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_bars_are_the_tables_numbers():
    figure = plot(made_up.ffn())
    ffn, attention = figure.axes[1].containers
    assert list(ffn.datavalues) == [2, 1, 0, -1]
    assert list(attention.datavalues) == [0.25] * 4


def test_many_items_become_means():
    assert list(plot(made_up.ffn(items=5)).axes[0].lines[0].get_ydata()) == [4, 3, 2, 1]


def test_the_chains_shares_still_sum_when_sources_are_left_out():
    nodes = graph(prepared(made_up.chain()))
    assert [sum(node.share for node in nodes if node.step == step) for step in (1, 2)] == [1, 1]
    assert nodes[-1].feeds[0].name == "layer 2, unit 41"


@pytest.mark.parametrize("kept_as", [list, np.array, "json"])
def test_lists_come_back_from_csv(kept_as):
    tokens = [" it's", '"', "\n", "a, b", "\\", "é"]
    table = made_up.ffn(tokens=tokens, scores=[1e-05, -2.5])
    for column in ("tokens", "scores"):
        as_json = lambda cell: pd.Series(cell).to_json(orient="values")  # noqa: E731
        table[column] = table[column].map(as_json if kept_as == "json" else kept_as)
    first = prepared(pd.read_csv(io.StringIO(table.to_csv()))).iloc[0]
    assert (first["tokens"], first["scores"]) == (tokens, [1e-05, -2.5])


def test_a_filtered_table_keeps_its_input_and_target():
    table = made_up.ffn(items=3).query("item == 2 and layer > 1")
    assert "Prompt number 2 → ·Paris" in words(plot(table))
    assert "Prompt number 2" in show(table).html


def test_tables_in_a_list_keep_their_descriptions():
    other = made_up.ffn(reading="erasure")
    said = words(plot([made_up.ffn(), other, made_up.logit()]))
    for part in ("span reading", "erasure reading", "Logit lens", f"{made_up.PROMPT} → ·Paris"):
        assert part in said
    other.attrs["inputs"] = [[{"role": "user", "content": "Hello"}]]
    rows = prepared({"a": made_up.ffn(), "b": other})
    assert rows.groupby("item")["input"].first().tolist() == [made_up.PROMPT, "user: Hello"]


def test_a_users_own_columns_are_not_taken_for_a_lenses(capsys):
    print_layers(made_up.decoder().assign(tokens=12, rank="high", input="mine"))
    assert made_up.PROMPT in capsys.readouterr().out


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (made_up.ffn().head(0), "no rows"),
        (made_up.decoder().drop(columns="output"), "lacks: output"),
        ("lens.parquet", "not a str"),
        ([made_up.ffn(), made_up.decoder()], "of one kind"),
    ],
)
def test_what_cannot_be_drawn_is_named(table, message):
    for view in (plot, show):
        with pytest.raises(TwinlensError, match=message):
            view(table)


def test_figures_escape_what_no_font_can_draw():
    assert drawable("я$\n\U0010fffd") == r"я$\n\U0010fffd"


def test_joined_tables_keep_each_rows_own_input():
    joined = pd.concat([made_up.decoder().assign(text=text) for text in ("one", "two")])
    joined.attrs = {}
    assert prepared(joined).groupby("item")["input"].first().tolist() == ["one", "two"]


@pytest.mark.parametrize("template", ["{}", "LONG {}", "{} LONG", "LONG\n{}\nLONG"])
def test_long_prompts_do_not_look_alike_in_a_list(template):
    template = template.replace("LONG", "Answer with care. " * 20)
    names = short_names([template.format(word) for word in ("Peru", "Chad")])
    assert ["Peru" in names[0], "Chad" in names[1]] == [True, True]
    assert max(map(len, names)) < 80


@pytest.mark.parametrize("kind", ["unnamed join", "sublayers", "scores"])
def test_arrow_types_give_the_same_view(kind, capsys):
    table = made_up.EVERY_KIND[kind]()
    print_layers(table)
    printed = capsys.readouterr().out
    arrow = pd.read_parquet(io.BytesIO(table.to_parquet()), dtype_backend="pyarrow")
    print_layers(arrow)
    assert capsys.readouterr().out == printed
    assert words(plot(arrow)) == words(plot(table))
