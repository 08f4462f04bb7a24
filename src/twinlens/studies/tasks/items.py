"""A user's table as items: its rows in their order, each with the prompt made from it."""

from collections.abc import Mapping
from pathlib import Path
from string import Formatter

import pandas as pd

from twinlens.arguments import cell_text
from twinlens.errors import TwinlensError, warn
from twinlens.studies.fitting import unseen
from twinlens.tables.headers import find_column, is_blank, missing_columns
from twinlens.tables.reading import clip_path, place_in, read_columns, read_rows
from twinlens.text.languages import language_code

MOST_ITEMS = 200_000
MOST_GROUPS = 100
AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")
NO_GROUP = "(none)"
# The study's own columns. One of the user's with such a name gets `_input` after it.
TAKEN = (
    *("item", "row", "prompt", "clip", "spoken", "references", "group", "model", "dataset", "lens"),
    *("layer", "site", "output", "truncated", "work_saved", "reference_logprob"),
    *("metric", "statistics", "score", "correct", "rule", "target", "target_text", "tokens"),
    *("token_ids", "rank", "probability", "contribution", "units", "scores", "position", "token"),
    *("unit_contributions", "centred_contribution", "attention_contribution", "experts"),
)


def task_items(
    path: str | Path, group: str | None, columns: Mapping[str, str], prompt: str | None
) -> pd.DataFrame:
    """`item` is a row's place in the table, and `row` is its number in the file."""
    items = read_inputs(path, columns, prompt)
    theirs = read_columns(path, ["reference"], rename=columns, lists=["reference"], others=True)
    rows = read_rows(path, _headers(columns, prompt))
    items["references"] = theirs.pop("reference")
    items["group"] = _groups(path, rows, group) if group else ""
    if prompt and any(
        find_column(rows, field) == find_column(rows, columns.get("reference", "reference"))
        for field in _fields(prompt)
    ):
        warn(f"The prompt for {path} holds the reference, so the model is shown its answer.")
    theirs.columns = [f"{name}_input" if name in TAKEN else name for name in theirs]
    return items.join(theirs).reset_index(names="row").reset_index(names="item")


def shows_its_answers(items: pd.DataFrame) -> bool:
    """Whether most prompts hold their first reference, as in reading comprehension."""
    pairs = zip(items["prompt"], items["references"], strict=True)
    return 2 * sum(own[0].casefold() in prompt.casefold() for prompt, own in pairs) > len(items)


def split_items(
    items: pd.DataFrame, pool: pd.DataFrame | None, count: int | None, fit_count: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Up to `count` items to test, in the table's order, and up to `fit_count` others to fit on.

    Without a `pool` of its own, the fit takes at most half of the items, or what is not tested.
    """
    shuffled = items.sample(frac=1, random_state=seed)
    held_out = min(fit_count, len(items) // 2) if pool is None else 0
    tested = shuffled.iloc[held_out:].iloc[:count].sort_values("item")
    pool = shuffled if pool is None else pool.sample(frac=1, random_state=seed)
    column = "clip" if "clip" in items else "prompt"
    if ("clip" in pool) != ("clip" in items):
        raise TwinlensError(
            "A task's table and its `fit` table must both hold clips, or both text."
        )
    return tested, unseen(pool, tested, column).head(fit_count).filter(["prompt", "clip"])


def read_inputs(path: str | Path, columns: Mapping[str, str], prompt: str | None) -> pd.DataFrame:
    """Each row's `prompt`. For speech that is the file's name, beside its `clip`'s whole path."""
    if prompt:
        rows = read_rows(path, _headers(columns, prompt))
        inputs = pd.DataFrame({"prompt": _filled(path, rows, prompt, columns)})
    else:
        inputs = _texts_or_clips(path, columns)
    if len(inputs) > MOST_ITEMS:
        raise TwinlensError(f"{path} has {len(inputs):,} rows, and the limit is {MOST_ITEMS:,}.")
    return inputs


def _texts_or_clips(path: str | Path, columns: Mapping[str, str]) -> pd.DataFrame:
    wanted = next((name for name in ("path", "text") if name in columns), "text|path")
    rows = read_rows(path, [columns.get(wanted, wanted)])
    if wanted == "text|path":
        # With both, `text` may be a clip's transcript, or `path` the origin of a text.
        paths, texts = find_column(rows, "path"), find_column(rows, "text")
        is_audio = (
            paths and rows[paths].astype(str).str.strip().str.lower().str.endswith(AUDIO).all()
        )
        wanted = "path" if is_audio or not texts else "text"
    if wanted == "text":
        texts = read_columns(path, ["text"], rename=columns, strip=False)
        return texts.rename(columns={"text": "prompt"})
    clips = read_columns(path, ["path"], ["language"], rename=columns)
    return pd.DataFrame(
        {
            "prompt": clips["path"],
            "clip": [clip_path(path, name) for name in clips["path"]],
            "spoken": [_language(path, *cell) for cell in clips["language"].items()],
        }
    )


def _headers(columns: Mapping[str, str], prompt: str | None) -> list[str]:
    """Those by which the header row is found."""
    if prompt:
        return [columns.get(field, field) for field in _fields(prompt)]
    return [columns.get("reference", "reference")]


def _fields(template: str) -> list[str]:
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise TwinlensError(f"The prompt {template!r} has a lone brace. Write it twice.") from error
    if not fields or not all(fields):
        raise TwinlensError(f"The prompt {template!r} must name columns in braces, like {{text}}.")
    return fields


def _filled(
    path: str | Path, rows: pd.DataFrame, template: str, columns: Mapping[str, str]
) -> pd.Series:
    """A cell is put in as it is, so braces in it stay text."""
    prompts = pd.Series("", rows.index, str)
    for literal, field, _, _ in Formatter().parse(template):
        prompts += literal
        if field is not None:
            header = find_column(rows, columns.get(field, field))
            for number in rows.index[rows[header].map(is_blank)][:1]:
                raise TwinlensError(f"{place_in(path, number)}, has no {header!r}.")
            prompts += _as_texts(path, rows[header])
    return prompts


def _groups(path: str | Path, rows: pd.DataFrame, name: str) -> pd.Series:
    if (header := find_column(rows, name)) is None:
        raise missing_columns(path, rows.columns, [name])
    groups = _as_texts(path, rows[header]).str.strip().replace("", NO_GROUP)
    if (count := groups.nunique()) > MOST_GROUPS:
        raise TwinlensError(f"{path} has {count} groups in {name!r}. The limit is {MOST_GROUPS}.")
    return groups


def _as_texts(path: str | Path, cells: pd.Series) -> pd.Series:
    texts = [
        ""
        if is_blank(cell)
        else cell_text(f"{place_in(path, number)}, column {cells.name!r},", cell)
        for number, cell in cells.items()
    ]
    return pd.Series(texts, cells.index, str)


def _language(path: str | Path, number: int, spelling: str) -> str:
    try:
        return language_code(spelling) if spelling else ""
    except TwinlensError as error:
        raise TwinlensError(f"{place_in(path, number)}: {error}") from error
