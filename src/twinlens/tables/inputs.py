"""What a lens is given to read: texts, chats or clips, alone, in a list or as a table's rows."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import pandas as pd

from twinlens import limits
from twinlens.arguments import cell_text, check_text, is_many, is_whole, one_each, plain
from twinlens.errors import TwinlensError, warn
from twinlens.tables.cells import as_list, as_prompt, is_chat
from twinlens.tables.forms import as_chat, as_clip, is_clip
from twinlens.tables.headers import check_distinct, find_column, is_blank, missing_columns
from twinlens.tables.reading import clip_path, place_in, read_rows
from twinlens.tables.texts import numbered_lines, warn_of_unseen

INPUT_HEADERS = "text|prompt|path|messages"

SEVERAL_REFERENCES = (
    "Where an input has several references, reference_logprob is that of the first, and the table "
    "keeps only that one. To use them all, give them to `score`."
)
# The column that gives each row its own value of an argument.
OPTION_COLUMNS = {
    "targets": "target",
    "contrast": "contrast",
    "source_words": "source_word",
    "language": "language",
    "references": "reference",
    "versus": "versus",
    "blank": "blank",
}
TOKEN_OPTIONS = ("targets", "contrast")  # where a whole number is a token id
LIST_OPTIONS = (*TOKEN_OPTIONS, "references")  # where a cell may hold several answers


@dataclass(frozen=True)
class Inputs:
    """Checked inputs, with the table and the file that they came from, if any."""

    items: list[Any]
    rows: pd.DataFrame | None = None  # under the user's own headers
    file: Path | None = None

    def __len__(self) -> int:
        return len(self.items)

    def place(self, item: int) -> str:
        """Where an input came from, to begin a message with."""
        if self.file is None or self.rows is None:
            return f"Input {item}"
        return f"{place_in(self.file, self.rows.index[item])},"

    def option(self, name: str, given: Any = None) -> list[Any] | None:
        """Each input's value of an argument: as given, or else from its column, or else None."""
        column = self._column(OPTION_COLUMNS[name])
        if given is not None:
            if column is not None:
                warn(f"The column {column.name!r} has no effect, since {name} is given too.")
            return one_each(name, given, len(self))
        if column is None:
            return None
        return [self._option_cell(name, item, cell) for item, cell in enumerate(column)]

    def for_model(self, *, speech: bool) -> "Inputs":
        """The inputs as a speech model or a text model takes them."""
        if speech:
            return replace(self, items=self.clips())
        for item, given in enumerate(self.items):
            if not isinstance(given, str | list):
                raise TwinlensError(f"{self.place(item)} is not text, and this model reads text.")
        return self

    def clips(self) -> list[Any]:
        """The inputs as clips. A file's paths count from its folder."""
        if self.rows is None:
            clips = self.items
        else:
            column = self._column("path")
            if column is None:
                column = self.rows[_input_headers(self.rows)[0]]
            clips = [self._clip(item, cell, column.name) for item, cell in enumerate(column)]
        for item, clip in enumerate(clips):
            if is_chat(clip):
                raise TwinlensError(f"{self.place(item)} is a chat, and this model hears clips.")
        return clips

    def versus_clips(self, given: Any = None) -> list[Any] | None:
        """Each clip's second clip. A file's paths count from its folder."""
        clips = self.option("versus", given)
        if clips is None or given is not None:
            return clips
        return [clip_path(self.file, clip) if isinstance(clip, str) else clip for clip in clips]

    def files(self) -> list[str]:
        """The paths that a speech model would open, for `check_outputs`."""
        column = self._column("path")
        cells = self.items if column is None else column
        return [clip_path(self.file, str(c)) for c in cells if isinstance(c, str | PathLike)]

    def _clip(self, item: int, cell: Any, header: Hashable) -> Any:
        clip = _one_cell(cell, self.place(item), header)
        return clip_path(self.file, clip) if isinstance(clip, str) else clip

    def _option_cell(self, name: str, item: int, cell: Any) -> Any:
        place = f"{self.place(item)} in its {OPTION_COLUMNS[name]!r},"
        cell = plain(cell)
        if cell is None or cell == "" or cell == []:
            return None
        if name == "versus":
            return _one_cell(cell, self.place(item), name)
        listed = as_list(cell)
        if name == "blank" and isinstance(listed, list):
            return listed  # words, or seconds of a clip
        # In text, "[1]" is a citation, and only a list of texts is a list.
        is_texts = isinstance(listed, list) and {type(part) for part in listed} == {str}
        if name in LIST_OPTIONS and (is_texts or isinstance(cell, list | tuple)):
            return [_option_value(name, place, part) for part in listed]
        return _option_value(name, place, cell)

    def _column(self, name: str) -> pd.Series | None:
        """The column of that name, unless there is none or it is empty."""
        if self.rows is None or (header := find_column(self.rows, name)) is None:
            return None
        column = self.rows[header]
        blank = column.isna() | column.map(lambda cell: isinstance(cell, str) and not cell)
        return None if blank.all() else column


def as_inputs(given: Any, name: str = "inputs", options: Collection[str] = ()) -> Inputs:
    """Check a call's inputs.

    Args:
        given: One text, chat or clip; a list or Series of them; or a DataFrame with a `text` or
            `path` column.
        name: What the call's argument is called.
        options: The keys of `OPTION_COLUMNS` that the call takes. Others' columns get a warning.
    """
    if isinstance(given, pd.DataFrame):
        given = from_rows(given, f"The table of {name}")
    if isinstance(given, Inputs):
        for option, column in OPTION_COLUMNS.items():
            if option not in options and given._column(column) is not None:
                warn(f"The column {column!r} has no effect on this lens.")
        return given
    if isinstance(given, str) or is_chat(given) or is_clip(given):
        return Inputs(_checked([given], name))
    if not is_many(given) or isinstance(given, Mapping):
        raise TwinlensError(f"{name} must be a text, a clip or a list of them, not {brief(given)}.")
    if getattr(given, "ndim", 0) == 2 and len(given) == 2 and is_clip(given, alone=False):
        warn(
            f"An array of shape {tuple(given.shape)} is read as two clips. For one clip in "
            "stereo, put it in a list."
        )
    return Inputs(_checked(list(islice(given, limits.INPUTS + 1)), name))


def read_inputs(path: str | Path) -> Inputs:
    """The lines of a .txt, or the rows of a table. Clips are found beside the file."""
    if Path(path).suffix.lower() == ".txt":
        rows = pd.Series(numbered_lines(path), dtype=object).to_frame("text")
        if rows.empty:
            raise TwinlensError(f"{path} is empty.")
    else:
        rows = read_rows(path, [INPUT_HEADERS])
    inputs = from_rows(rows, str(path), file=Path(path))
    warn_of_unseen(path, zip(rows.index, inputs.items, strict=True))
    if Path(path).suffix.lower() == ".xlsx":  # which makes a number of whatever looks like one
        for name in TOKEN_OPTIONS:
            if any(isinstance(cell, int) for cell in inputs.option(name) or ()):
                warn(
                    f"The numbers under {OPTION_COLUMNS[name]!r} in {path} are read as token ids. "
                    "If they are text, format that column as text."
                )
    return inputs


def from_rows(rows: pd.DataFrame, name: str, file: Path | None = None) -> Inputs:
    """The inputs in a table's `text` column, or else in its `path` or `messages` column."""
    check_distinct(name, rows.columns)
    headers = _input_headers(rows)
    if not headers:
        raise missing_columns(name, rows.columns, [INPUT_HEADERS])
    _check_count(len(rows), "rows")
    inputs = Inputs([], rows if file else rows.reset_index(drop=True), file)
    # A manifest may give only some clips a transcript.
    for item, cells in enumerate(rows[headers].itertuples(index=False)):
        cell = next((cell for cell in cells if not is_blank(cell)), None)
        inputs.items.append(_one_cell(cell, inputs.place(item), headers[0]))
    return inputs


def _option_value(name: str, place: str, cell: Any) -> str | int:
    return int(cell) if name in TOKEN_OPTIONS and is_whole(cell) else cell_text(place, cell)


def _input_headers(rows: pd.DataFrame) -> list[Hashable]:
    found = (find_column(rows, column) for column in INPUT_HEADERS.split("|"))
    return [header for header in found if header is not None]


def _one_cell(cell: Any, place: str, header: Hashable) -> Any:
    if is_blank(cell):
        raise TwinlensError(f"{place} has no {header!r}.")
    cell = as_prompt(cell)
    if isinstance(cell, PathLike) or is_chat(cell) or is_clip(cell, alone=False):
        return _one_input(cell, place)
    return cell_text(f"{place} in its {header!r},", cell)


def _checked(items: list[Any], name: str) -> list[Any]:
    _check_count(len(items), name)
    return [_one_input(given, f"Input {item}") for item, given in enumerate(items)]


def _check_count(count: int, name: str) -> None:
    if not count:
        raise TwinlensError(f"There are no {name}.")
    if count > limits.INPUTS:
        raise TwinlensError(f"One call takes at most {limits.INPUTS:,} {name}.")


def _one_input(given: Any, name: str) -> Any:
    if isinstance(given, str):
        return check_text(name, str(given))
    if isinstance(given, PathLike):
        return Path(given)
    if is_chat(given):
        return as_chat(given, name)
    if is_clip(given, alone=False):
        return as_clip(given, name)
    raise TwinlensError(f"{name} is not text, chat messages or a clip, but {brief(given)}.")
