"""What a table knows of itself."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from twinlens.tables.description import by_model, described, description_of

CHAT = [{"role": "user", "content": "Hi"}]


def table():
    rows = pd.DataFrame({"item": range(4), "target": 7, "contribution": 0.5})
    return described(
        rows,
        lens="ffn_lens",
        model="a",
        revision=None,
        settings={"k": np.int64(3), "layers": range(2), "lexicon": Path("x")},
        inputs=["one", CHAT, Path("a.wav"), np.zeros(9)],
        target_text={np.int64(7): " seven"},
    )


def test_a_description_is_plain_data_that_survives_filters_and_pandas_parquet(tmp_path):
    assert json.loads(json.dumps(table().attrs))["settings"] == table().attrs["settings"]
    table().query("item > 0").to_parquet(tmp_path / "t.parquet")
    about = description_of(pd.read_parquet(tmp_path / "t.parquet"))
    assert about["settings"] == {"k": 3, "layers": [0, 1], "lexicon": "x"}
    assert about["inputs"] == {0: "one", 1: CHAT, 2: "a.wav", 3: "Clip 3"}
    assert about["target_text"] == {7: " seven"}


def test_columns_stand_in_for_a_lost_description():
    rows = {"item": 5, "target": [7, 7], "rank": 1, "model": ["a", "b"], "text": "one"}
    parts = by_model(pd.DataFrame(rows | {"target_text": [" x", " y"]}))
    about = description_of(parts["b"])
    assert (about["lens"], about["model"]) == ("logit_lens", "b")
    assert (about["inputs"], about["target_text"]) == ({5: "one"}, {7: " y"})
