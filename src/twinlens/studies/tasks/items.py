"""A user's table as items: its rows in their order, each with the prompt made from it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from string import Formatter
from typing import Any

import pandas as pd

from twinlens.arguments import cell_text
from twinlens.errors import TwinlensError, warn
from twinlens.studies.tasks.shards import split_items
from twinlens.tables.cells import as_list, natural, storable
from twinlens.tables.headers import find_column, is_blank, missing_columns
from twinlens.tables.kinds import OWN_COLUMNS
from twinlens.tables.reading import clip_path, place_in, read_rows
from twinlens.text.languages import language_code

MOST_ITEMS = 200_000
MOST_GROUPS = 100
AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")
NO_GROUP = "(none)"
ROLES = ("text", "path", "reference", "language", "contrast", "versus", "blank", "source")
# A column of the user's with one of these names gets `_input` after it.
TAKEN = OWN_COLUMNS | {
    *("row", "key", "prompt", "clip", "spoken", "references", "group", "versus", "blank"),
    *("written", "statistics", "correct", "rule", "start", "end", "lead", "leads", "name"),
}
TEXT_FORMAT = re.compile(r"(.?[<>^])?([1-9]\d*)?((\.\d+)?s)?")  # any other is a number's


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Start an error with the config key that it is about."""
    try:
        yield
    except TwinlensError as error:
        raise TwinlensError(f"{key}{error}") from error


class TaskTable:
    """A task's file, whose columns are asked for by role, or else by header."""

    def __init__(self, path: str | Path, columns: Mapping[str, str], prompt: str | None) -> None:
        self.path, self.columns, self.template = path, columns, prompt
        with under_key("prompt: "):
            self.fields = _fields(prompt) if prompt else []
        inputs = columns.get("path") or columns.get("text") or "text|prompt|path"
        needed = [
            columns.get(name, "text|prompt" if name == "text" else name) for name in self.fields
        ]
        with under_key("prompt: " if prompt else "columns: "):
            self.rows = read_rows(path, needed or [inputs])
        if (count := len(self.rows)) > MOST_ITEMS:
            raise TwinlensError(f"path: {path} has {count:,} rows. The limit is {MOST_ITEMS:,}.")

    def header(self, name: str) -> Any:
        header = find_column(self.rows, self.columns.get(name, name))
        if header is None and name == "text" and name not in self.columns:
            return find_column(self.rows, "prompt")
        return header

    def cells(self, name: str, *, filled: bool = False) -> pd.Series:
        """Each cell as a list of texts. JSON may spell one, but "[1]" is a citation."""
        if (header := self.header(name)) is None:
            raise missing_columns(self.path, self.rows.columns, [self.columns.get(name, name)])
        found = []
        for number, cell in self.rows[header].items():
            place, listed = place_in(self.path, number), as_list(cell)
            is_list = isinstance(listed, list) and (
                not isinstance(cell, str) or any(isinstance(part, str) for part in listed)
            )
            parts = [part for part in (listed if is_list else [cell]) if not is_blank(part)]
            if filled and not parts:
                raise TwinlensError(f"{place}, has no {header!r}.")
            found.append([cell_text(f"{place}, column {header!r},", part) for part in parts])
        return pd.Series(found, self.rows.index, object)

    def texts(self, name: str, *, filled: bool = False) -> pd.Series:
        """Each cell as one text. A list is set out with commas."""
        return self.cells(name, filled=filled).map(", ".join).astype(str)

    def inputs(self) -> pd.DataFrame:
        """Each row's `prompt`. For speech that is the file's name, beside its `clip`'s path."""
        if self.template or not self._holds_clips():
            with under_key("prompt: " if self.template else "path: "):
                return self.prompts().to_frame("prompt")
        with under_key("path: "):
            names = self.texts("path", filled=True).str.strip()
            has_language = self.header("language") is not None
            spoken = self.texts("language") if has_language else pd.Series("", names.index)
            for number, spelling in spoken[spoken != ""].items():
                with under_key(f"{place_in(self.path, number)}: "):
                    spoken[number] = language_code(spelling)
        clips = [clip_path(self.path, name) for name in names]
        return pd.DataFrame({"prompt": names, "clip": clips, "spoken": spoken})

    def prompts(self, text: str = "text") -> pd.Series:
        """The template filled in, with the column `text` for its {text}. Braces in cells stay."""
        if not self.template:
            return self.texts(text, filled=True)
        prompts = pd.Series("", self.rows.index, str)
        for literal, field, spec, _ in Formatter().parse(self.template):
            prompts += literal
            if field is not None:
                name, index = _name_and_index(field)
                is_text = text != "text" and self.header(name) == self.header("text")
                prompts += self._formatted(text if is_text else name, index, spec or "")
        for number in prompts.index[prompts.str.strip() == ""][:1]:
            raise TwinlensError(f"{place_in(self.path, number)}, gives an empty prompt.")
        return prompts

    def _formatted(self, name: str, index: int | None, spec: str) -> pd.Series:
        cells = self.cells(name)
        texts = (cells if index is None else cells.str[index : index + 1]).map(", ".join)
        for number, text in texts[texts != ""].items() if spec else ():
            try:
                texts[number] = format(text if TEXT_FORMAT.fullmatch(spec) else _number(text), spec)
            except ValueError as error:
                place = place_in(self.path, number)
                raise TwinlensError(f"{place}: {text!r} cannot be shown as {spec!r}.") from error
        return texts

    def _holds_clips(self) -> bool:
        """With both columns, `text` may be a clip's transcript, or `path` the origin of a text."""
        if "path" in self.columns or self.header("text") is None:
            return True
        if "text" in self.columns or self.header("path") is None:
            return False
        return bool(self.texts("path").str.strip().str.lower().str.endswith(AUDIO).all())


def read_task(
    own: str | Path,
    columns: Mapping[str, str],
    prompt: str | None,
    group: str | None,
    fit: str | Path | None = None,
    **sizes: Any,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The items to test, and the inputs to fit a lens on. `sizes` are those of `split_items`."""
    items = task_items(TaskTable(own, columns, prompt), group)
    with under_key("fit: "):
        pool = TaskTable(fit, columns, prompt).inputs() if fit else None
    return split_items(items, pool, **sizes)


def task_items(table: TaskTable, group: str | None) -> pd.DataFrame:
    """`item` is a row's place in the table, and `row` is its number in the file."""
    items = table.inputs()
    with under_key("columns: "):
        references = table.cells("reference", filled=True)
        items["references"] = references.map(lambda own: [text.strip() for text in own])
        for role in ("contrast", "source", "versus", "blank"):
            if role in table.columns or table.header(role) is not None:
                items[role] = _optional(table, role)
    with under_key("group: "):
        items["group"] = table.texts(group).str.strip().replace("", NO_GROUP) if group else ""
        if (count := items["group"].nunique()) > MOST_GROUPS:
            raise TwinlensError(f"{table.path} has {count} groups. The limit is {MOST_GROUPS}.")
    _check_pairs(table, items)
    if table.header("reference") in map(table.header, table.fields):
        warn(f"The prompt for {table.path} holds the reference, so the model is shown its answer.")

    for header, cells in storable(table.rows.drop(columns=table.header("reference"))).items():
        items[f"{header}_input" if header in TAKEN else header] = natural(cells)
    return items.reset_index(names="row").reset_index(names="item")


def _optional(table: TaskTable, role: str) -> pd.Series:
    if role == "blank":
        return table.cells(role, filled=True)
    if role == "versus":
        holds_text = table.header("text") in map(table.header, table.fields)
        return table.prompts(role) if holds_text else table.texts(role, filled=True)
    return table.texts(role, filled=role == "contrast").str.strip()


def _check_pairs(table: TaskTable, items: pd.DataFrame) -> None:
    """Refuse what a model's job would refuse, but only after the others had run."""
    traced = [role for role in ("versus", "blank") if role in items]
    if len(traced) > 1 or (traced and "clip" in items):
        raise TwinlensError("columns: Give `versus` or `blank`, not both, and only for texts.")
    for number, own in items.iterrows() if traced or "contrast" in items else ():
        place = f"columns: {place_in(table.path, number)},"
        if own.get("contrast") in own["references"]:
            raise TwinlensError(f"{place} has a contrast that is also its reference.")
        if own.get("versus") == own["prompt"]:
            raise TwinlensError(f"{place} has a `versus` that is its own prompt.")
        if absent := [word for word in own.get("blank", ()) if word not in own["prompt"]]:
            raise TwinlensError(f"{place} has no {absent[0]!r} in its prompt to blank.")


def _fields(template: str) -> list[str]:
    """The columns that a template names."""
    try:
        parts = [part for part in Formatter().parse(template) if part[1] is not None]
    except ValueError as error:
        raise TwinlensError(f"{template!r} has a lone brace. Write it twice.") from error
    if not parts or not all(field for _, field, _, _ in parts):
        raise TwinlensError(f"{template!r} must name columns in braces, like {{text}}.")
    if any(conversion or re.search(r"\d{4}", spec or "") for _, _, spec, conversion in parts):
        raise TwinlensError(f"{template!r} may have formats like {{n:.2f}}, and no others.")
    return [_name_and_index(str(field))[0] for _, field, _, _ in parts]


def _name_and_index(field: str) -> tuple[str, int | None]:
    """`choices[0]` is the first of a list."""
    indexed = re.fullmatch(r"(.+)\[(\d+)\]", field)
    return (indexed[1], int(indexed[2])) if indexed else (field, None)


def _number(text: str) -> float:
    return int(text) if re.fullmatch(r"\s*-?\d+\s*", text) else float(text)
