"""A user's own table of words, or of cloze items."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import regex

from twinlens.errors import warn
from twinlens.tables.reading import read_columns
from twinlens.text.folding import fold

BLANK = regex.compile(r"_{2,}|…|\.{3}")
ROWS_NAMED = 5
# A column of the user's that has one of these names is kept as `input_NAME`.
OUR_COLUMNS = {
    *("item", "row", "rows", "answers", "listed", "shot_set", "prompt", "task", "language", "chat"),
    *("target", "target_text", "chat_text", "logit", "centred_logit", "embedding", "bias"),
    *("entropy", "top_probability", "final_scale", "correct", "correct_listed", "unmapped"),
    *("model", "dataset", "layer", "reading", "stage", "tokens", "scores", "attention", "clue"),
    *("contribution", "centred_contribution", "margin"),
}


def own_entries(
    path: str | Path, task: str, columns: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """An entry for each word, or each clue. Several rows for one give it several answers.

    `rows` holds their numbers in the file. `row`, and the user's other columns, are the first's.
    """
    rows = _read(path, task, columns)
    keys = ["source", "clue"] if task == "cloze" else ["source"]
    rows = rows.rename(columns={name: f"input_{name}" for name in OUR_COLUMNS - set(keys)})
    rows["row"] = rows.index
    rows["source"] = rows.groupby(rows["source"].map(fold))["source"].transform("first")
    groups = rows.groupby(keys, sort=False)
    answers = groups["answer"].sum().tolist()
    entries = rows.drop_duplicates(keys).drop(columns="answer").reset_index(drop=True)
    return entries.assign(answers=answers, listed=answers, rows=groups["row"].agg(list).tolist())


def check_own_words(path: str | Path, task: str, columns: Mapping[str, str] | None = None) -> None:
    """Refuse a table that cannot be read, and warn of what it probably does not mean."""
    rows = _read(path, task, columns)
    if task != "cloze":
        if "clue" in [str(name).strip().casefold() for name in rows]:
            warn(f"{path} has a column 'clue', which has no effect without `task: cloze`.")
        return
    _warn_of(path, rows.index[[not BLANK.search(clue) for clue in rows["clue"]]], "has no blank")
    pairs = zip(rows["clue"], rows["source"], rows["answer"], strict=True)
    gives_away = [
        any(_holds(clue, word) for word in (own, *answers)) for clue, own, answers in pairs
    ]
    _warn_of(path, rows.index[gives_away], "holds its own word or answer")


def _read(path: str | Path, task: str, columns: Mapping[str, str] | None) -> pd.DataFrame:
    needed = ["source", "answer|translation", *["clue"] * (task == "cloze")]
    return read_columns(path, needed, rename=columns, others=True, lists=["answer"])


def _holds(clue: str, word: str) -> bool:
    return bool(
        regex.search(rf"(?<!\p{{Latin}}){regex.escape(fold(word))}(?!\p{{Latin}})", fold(clue))
    )


def _warn_of(path: str | Path, numbers: pd.Index, fault: str) -> None:
    if len(numbers):
        more = f" and {len(numbers) - ROWS_NAMED} more" if len(numbers) > ROWS_NAMED else ""
        listed = ", ".join(map(str, numbers[:ROWS_NAMED]))
        warn(f"{path}: the clue {fault} in row{'s' * (len(numbers) > 1)} {listed}{more}.")
