"""Every kind of table that commit 2541ccb stored opens whole, and with today's columns."""

import pandas as pd
import pytest

from twinlens import read_table
from twinlens.arguments import plain

PROMPTS = ['English: "dog" - Spanish: "', "=1+1, null"]
LLAMA = {"model": ["llama"], "input": PROMPTS}
T5 = {"model": ["t5"], "input": PROMPTS}
DECODED = T5 | {"reference": ["perro", "007"], "top_layer": [3]}
# For each table, the values that its columns must have.
EXPECTED = {
    "ffn_lens": LLAMA | {"reading": ["span"], "centred": [False]},
    "ffn_lens-contrast": LLAMA | {"reading": ["weighted"], "centred": [True]},
    "ffn_lens-t5": T5 | {"encoder_layer": [1]},
    "ffn_lens-joined": {"model": ["llama", "t5"], "input": PROMPTS, "reading": ["span"]},
    "logit_lens": LLAMA,
    "ffn_chain": LLAMA,
    "ablate": LLAMA,
    "decoder_lens": DECODED | {"lens": ["raw"], "work_saved": pytest.approx([1, 2 / 3, 1 / 3, 0])},
    "decoder_lens-tuned": DECODED | {"lens": ["tuned"]},
    "decoder_lens-speech": {"input": ["Clip 0"], "language": ["fr"], "task": ["transcribe"]},
    "score": {"model": ["t5"], "metric": ["CER"]},
    "score-exit": {"metric": ["chrF"]},
    "emergence": T5,
}


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.filterwarnings("error")
def test_each_format_opens_whole(written, name):
    stored = pd.read_parquet(written / f"tables/{name}.parquet")
    for suffix in ("parquet", "csv", "tsv", "json", "jsonl", "xlsx"):
        table = read_table(written / f"tables/{name}.{suffix}")
        for column in stored:
            cells = [plain(cell) for cell in stored[column]]
            wanted = pytest.approx(cells) if stored[column].dtype.kind == "f" else cells
            assert [plain(cell) for cell in table[column]] == wanted, (suffix, column)
        assert table.dtypes[stored.columns].equals(stored.dtypes)
        assert table.attrs["lens"] == stored.attrs["lens"]
        for column, values in (EXPECTED[name] | {"made_by": [name.split("-")[0]]}).items():
            assert table[column].unique().tolist() == values, (suffix, column)


def test_a_users_column_named_input_is_not_taken_for_the_prompt(written):
    row = read_table(written / "tables/carried.csv").iloc[0]
    assert row[["input", "input_input", "id"]].tolist() == ["one two", "mine", "007"]
