"""Users' tables: read as they were meant, or refused by name."""

import csv
import datetime
import json
import warnings

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinlens import TwinlensError, TwinlensWarning, limits
from twinlens.tables.inputs import read_inputs
from twinlens.tables.reading import read_columns, read_rows

CHAT = [{"role": "user", "content": "Hi"}]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def as_spreadsheets_do(table, path, separator):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([list(table), *table.to_numpy()])


WRITERS = {
    "pandas.csv": lambda table, path: table.to_csv(path, index=False),
    "indexed.csv": lambda table, path: table.to_csv(path),
    "pandas.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "all-quoted.tsv": lambda table, path: table.to_csv(path, sep="\t", quoting=csv.QUOTE_ALL),
    "excel.csv": lambda table, path: as_spreadsheets_do(table, path, ","),
    "excel.txt": lambda table, path: as_spreadsheets_do(table, path, "\t"),
    "records.json": lambda table, path: table.to_json(path, orient="records"),
    "columns.json": lambda table, path: table.to_json(path),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.ndjson": lambda t, path: t.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
}
PIECES = [
    '"',
    '""',
    "'",
    ",",
    ";",
    "|",
    "\t",
    "\n",
    " ",
    "\\",
    "#",
    "=",
    "-",
    "a",
    "é",
    "日",
    "\u2028",
]
PIECES += ["null", "NA", "nan", "None", "007", "1.0", "True", "Text", "[1]", "\ufeff", "😀"]
CELLS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(str.strip)
TABLES = st.integers(1, 3).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=4)
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(rows=TABLES)
def test_any_table_of_text_is_read_back_equal(tmp_path_factory, name, rows):
    columns = ["text", "note", "more"][: len(rows[0])]
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](pd.DataFrame(rows, columns=columns), path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = read_columns(path, columns, strip=False).to_numpy().tolist()
    # The same bytes can be a corpus, whose quotation marks are text. That is never silent.
    assert found == rows or any("as separate rows" in str(one.message) for one in caught)


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\n"a: ""x""\nb: """\n"c\nd"\n', ['a: "x"\nb: "', "c\nd"]),
        ("a.tsv", 'text\n"a\tb"\nc\n', ["a\tb", "c"]),
        ("a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"No"\n', ['"Hi," she said', '"No"']),
        ("a.tsv", 'id\ttext\n1\t"Yes"\n2\t"No"\n', ['"Yes"', '"No"']),
        ("a.csv", "text\none\nText\ntext\n", ["one", "Text", "text"]),
        ("a.csv", "text,id\na\rb,1\n", ["a\rb"]),
        ("a.csv", 'text\r\n"a\r\nb"\r\n', ["a\nb"]),
        ("a.csv", 'text\n"a\r\nb"\n', ["a\r\nb"]),
        ("a.csv", "text\ra\rb\r", ["a", "b"]),
        pytest.param("a.csv", f"text\n{'x' * 140_000}\n", ["x" * 140_000], id="long"),
        ("a.txt", "say a.wav\nb.wav\n", ["say a.wav", "b.wav"]),
        ("a.json", '{"text": "a"}\n{"text": 42}\n', ["a", "42"]),
        ("a.jsonl", f'{json.dumps({"text": CHAT})}\n{{"Text": "b"}}', [CHAT, "b"]),
        ("a.jsonl", '[{"text": "a"},\n{"text": "b"}]', ["a", "b"]),
        ("a.jsonl", json.dumps({"messages": CHAT}), [CHAT]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_prompts_come_as_they_were_typed(tmp_path, name, content, texts):
    inputs = read_inputs(saved(tmp_path, name, content))
    assert inputs.for_model(speech=False).items == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "query\none\ntext\ntwo\n", "needs a column 'text' .* and has 'query'"),
        ("a.csv", "query,id\ntext,1\ntwo,2\n", "and has 'query', 'id'"),
        ("a.jsonl", '{"query": "a"}', "and has 'query'"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud800"}', "line 2, is not valid Unicode"),
        ("a.jsonl", '{"text": "a"}\n{"id": 1}', "line 2, has no 'text'"),
        ("a.jsonl", '{"text": ["a", "b"]}', "line 1, in its 'text', must be text"),
        pytest.param("a.json", "[" * 100_000, "is not JSON", id="deep"),
        ("a.json", '["a"]', "row 1, is not a JSON object"),
        ("a.txt", b"a\ncaf\xe9\n", "line 2, is not UTF-8"),
        ("a.csv", "text,Text\na,b\n", "two columns named 'text'"),
        ("a.csv", "", "is empty"),
        pytest.param(
            "a.csv", "text\n" + "x" * 1_000_001, "line 2,.* limit is 1,000,000", id="long"
        ),
        ("a.xlsx", "text\na\n", "as an Excel workbook"),
        ("a.xls", "", "Save it as .xlsx"),
        ("a.parquet", "text\na\n", "is damaged, or is not Parquet"),
    ],
)
def test_what_is_unclear_is_named_with_its_file(tmp_path, name, content, message):
    with pytest.raises(TwinlensError, match=f"{name}.*{message}"):
        read_inputs(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "content", "rows", "message"),
    [
        ("a.csv", "My prompts\n\ntext\na\n", [4], "header in row 3"),
        ("a.csv", "text,id\na,1\ntext,id\nb,2\n", [2, 4], "repeats its header in row 3"),
        ("a.tsv", 'id\ttext\n1\t"Open\n2\tshut"\n', [2, 3], "line 2, .* as separate rows"),
        ("a.tsv", 'text\n"c\nd"\ne\n', [2, 4], "line 2, .* as one row"),
    ],
)
def test_no_row_is_left_out_or_joined_in_silence(tmp_path, name, content, rows, message):
    with pytest.warns(TwinlensWarning, match=message):
        assert read_rows(saved(tmp_path, name, content), ["text"]).index.tolist() == rows


@pytest.mark.parametrize(("text", "message"), [("a\xa0b", "no-break"), ("a b ", "at its end")])
def test_a_space_that_nobody_sees_is_kept_and_pointed_out(tmp_path, text, message):
    with pytest.warns(TwinlensWarning, match=f"first row 2, .*{message}"):
        assert read_inputs(saved(tmp_path, "a.txt", f"one\n{text}\n")).items == ["one", text]


def test_a_typed_target_is_a_token_id_and_any_other_is_text(tmp_path):
    table = pd.DataFrame({"text": ["a", "b"], "target": [4, None]})
    for name in ("a.parquet", "a.jsonl", "records.json"):
        WRITERS[name](table, tmp_path / name)
        targets = read_inputs(tmp_path / name).option("targets")
        assert (targets, type(targets[0])) == ([4, None], int)
    table.to_excel(tmp_path / "a.xlsx")
    with pytest.warns(TwinlensWarning, match="read as token ids"):
        assert read_inputs(tmp_path / "a.xlsx").option("targets") == [4, None]
    for name, content in (("a.csv", "text,target\na,4"), ("a.jsonl", '{"text":"a","target":"4"}')):
        assert read_inputs(saved(tmp_path, name, content)).option("targets") == ["4"]


def test_columns_may_be_lists_renamed_and_carried(tmp_path):
    lines = (
        '{"word": "house", "answer": ["casa", "hogar"], "id": 7}\n\n{"word": 2, "answer": "dos"}'
    )
    path = saved(tmp_path, "a.jsonl", lines)
    options = {"rename": {"source": "Word"}, "lists": ["answer"], "others": True}
    assert read_columns(path, ["source", "answer"], ["clue"], **options).to_dict("index") == {
        1: {"clue": "", "source": "house", "answer": ["casa", "hogar"], "id": 7},
        3: {"clue": "", "source": "2", "answer": ["dos"], "id": None},
    }
    with pytest.raises(TwinlensError, match="line 1, column 'answer', must be text"):
        read_columns(path, ["answer"])


def test_a_workbook_as_a_person_fills_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes to self"])
    sheet = book.create_sheet("prompts")
    for row in (["Text", None, "when"], [1984], [], ["a_x000D_b", None, datetime.date(2020, 1, 2)]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_inputs(tmp_path / "a.xlsx").items == ["1984", "a\rb"]
    with pytest.raises(TwinlensError, match=r"row 4, column 'when',.*Format the column as text"):
        read_columns(tmp_path / "a.xlsx", ["text"], ["when"])


def test_clips_count_from_their_manifest_only_for_a_speech_model(tmp_path):
    inputs = read_inputs(saved(tmp_path, "a.txt", "clips\\a.wav\n"))
    heard = inputs.for_model(speech=True).for_model(speech=True)
    assert heard.items == inputs.files() == [str(tmp_path / "clips/a.wav")]


@pytest.mark.parametrize("name", ["pandas.csv", "a.jsonl", "records.json", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize(
    ("limit", "message"), [("FILE_BYTES", "GB"), ("CELLS", "20 cells"), ("INPUTS", "20 rows")]
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, message):
    WRITERS[name](pd.DataFrame({"text": ["a"] * 30}), tmp_path / name)
    monkeypatch.setattr(limits, limit, 20)
    with pytest.raises(TwinlensError, match=message):
        read_inputs(tmp_path / name)


def test_a_table_in_a_markdown_fence_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("```csv\ntext\nhello\n```\n")
    with pytest.raises(TwinlensError, match="code fence"):
        read_inputs(tmp_path / "a.csv")
