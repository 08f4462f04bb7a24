"""Tables that come back from any format as they were saved, with their descriptions."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinlens import TwinlensError, TwinlensWarning, read_metadata, read_table, save_table
from twinlens.tables.description import by_model, described, description_of
from twinlens.tables.storing import EXPORT_FORMATS

CHAT = [{"role": "user", "content": "Hi"}]
every_format = pytest.mark.parametrize("suffix", EXPORT_FORMATS)


def lens_table(model="a", spelled=" seven"):
    rows = {
        "item": [0, 1, 2],
        "layer": 0,
        "target": 7,
        "contribution": np.array([0.1, -2.5, np.nan], np.float32),
        "tokens": [["=", "é"], ["\r", '"'], []],
        "scores": [[0.25, -1e-9], [1.0, 2.0], []],
        "stage": [None, "Other", None],
        "output": ["", "007", "a\rb"],
        "truncated": [True, False, True],
        "source": pd.array([None, 2**60 + 1, 3], "Int64"),
    }
    about = {"lens": "ffn_lens", "model": model, "revision": "abc", "settings": {"k": None}}
    return described(
        pd.DataFrame(rows), **about, inputs=["=one", CHAT, "secret"], target_text={7: spelled}
    )


@every_format
def test_a_table_comes_back_whole(tmp_path, suffix):
    table, path = lens_table(), tmp_path / f"a{suffix}"
    save_table(table, path)
    found = read_table(path)
    pd.testing.assert_frame_equal(found, table, check_exact=True)
    assert found.attrs.items() >= table.attrs.items()
    assert read_metadata(path).items() >= (table.attrs | {"format": 1}).items()
    assert list(read_table(path, ["layer", "item"])) == ["layer", "item"]


@every_format
def test_a_filtered_table_keeps_its_own_inputs_and_no_others(tmp_path, suffix):
    save_table(lens_table().query("item == 1"), tmp_path / f"a{suffix}")
    assert description_of(read_table(tmp_path / f"a{suffix}"))["inputs"] == {1: CHAT}
    save_table(lens_table().query("item == 9"), tmp_path / f"a{suffix}")
    assert list(read_table(tmp_path / f"a{suffix}")) == list(lens_table())


@every_format
def test_two_models_keep_a_description_each(tmp_path, suffix):
    paths = [tmp_path / f"{name}{suffix}" for name in ("a", "b", "both")]
    save_table(lens_table("a", " x"), paths[0])
    save_table(lens_table("b", " y"), paths[1])
    save_table(read_table(paths[:2]), paths[2])
    parts = {name: description_of(rows) for name, rows in by_model(read_table(paths[2])).items()}
    assert [parts[name]["target_text"] for name in "ab"] == [{7: " x"}, {7: " y"}]
    assert parts["b"]["inputs"][0] == "=one"


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_a_text_file_on_its_own_still_has_its_inputs_and_targets(tmp_path, suffix):
    save_table(lens_table(), tmp_path / f"a{suffix}")
    moved = (tmp_path / f"a{suffix}").rename(tmp_path / f"b{suffix}")
    found = read_table(moved)
    assert description_of(found)["inputs"][0] == "=one"
    assert description_of(found)["target_text"] == {7: " seven"}
    for column in ("item", "tokens", "output", "truncated"):
        assert found[column].tolist() == lens_table()[column].tolist()
    with pytest.raises(TwinlensError, match=f"there is no b{suffix}.twinlens beside it"):
        read_metadata(moved)


def test_what_pandas_wrote_is_read_and_a_stale_description_is_not(tmp_path):
    save_table(lens_table("old"), tmp_path / "a.csv")
    lens_table().head(2).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(TwinlensWarning, match="has changed since"):
        found = read_table(tmp_path / "a.csv")
    assert (found["tokens"].tolist(), found.attrs) == ([["=", "é"], ["\r", '"']], {})
    lens_table().to_parquet(tmp_path / "a.parquet")
    assert read_metadata(tmp_path / "a.parquet") == lens_table().attrs


PIECES = [
    *"=+-@'\",\t\r\n \\\x1b\x00a",
    "_x000D_",
    "_x005F_",
    "nan",
    "1",
    "True",
    "[]",
    "#N/A",
    "é",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@every_format
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=4))
def test_any_text_stays_text(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.getbasetemp() / f"a{suffix}"
    table = pd.DataFrame({"item": 0, "=note": texts, "tokens": [[text] for text in texts]})
    save_table(table, path)
    pd.testing.assert_frame_equal(read_table(path), table)
    if suffix == ".csv":
        cells = pd.read_csv(path, header=None, dtype=str, na_filter=False)[1]
        assert len(cells) == len(texts) + 1
        assert not cells.str.match(r"\s*[=+\-@]").any()
    if suffix == ".xlsx":
        assert not {cell.data_type for cell in openpyxl.load_workbook(path).active["B"]} & {
            "f",
            "e",
        }


def test_pandas_opens_a_parquet_table_with_its_inputs_however_many(tmp_path, monkeypatch):
    for footer in (10**7, 10):
        monkeypatch.setattr("twinlens.tables.labels.FOOTER_BYTES", footer)
        save_table(lens_table(), tmp_path / "a.parquet")
        found = pd.read_parquet(tmp_path / "a.parquet")
        assert description_of(found)["inputs"][2] == "secret"


def test_what_cannot_be_done_is_named_and_nothing_is_lost(tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "foreign.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "foreign.parquet").read_bytes()[:-20])
    states = lens_table()
    states.attrs["settings"]["save_states"] = str(tmp_path / "foreign.parquet")
    long = pd.DataFrame({"output": ["x" * 40_000]})
    for call, message in [
        (lambda: read_metadata(tmp_path / "foreign.parquet"), "has no description by twinlens"),
        (lambda: read_table(tmp_path / "cut.parquet"), "cut.parquet is damaged"),
        (lambda: read_table(tmp_path / "none.parquet"), "no such file"),
        (lambda: read_table(None), "from a file's path"),
        (lambda: save_table(tmp_path / "a.csv", long), "table must be a DataFrame"),
        (lambda: save_table(long, tmp_path / "a.doc"), "Use one of .csv"),
        (lambda: save_table(long, tmp_path / "a.xlsx"), "holds 32,767 characters"),
        (lambda: save_table(states, tmp_path / "foreign.parquet"), "would overwrite"),
    ]:
        with pytest.raises(TwinlensError, match=message):
            call()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.parquet", "foreign.parquet"]
