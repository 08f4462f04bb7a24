"""What a lens is given to read: texts, chats or clips, alone, in a list or as a table's rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from os import PathLike
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError, warn
from twinlens.io import limits
from twinlens.io.arguments import check_text, is_many, one_each
from twinlens.io.forms import as_chat, as_clip, is_chat, is_clip
from twinlens.io.headers import column_name, find_column

# The column that gives each row its own value of an argument.
OPTION_COLUMNS = {
    "targets": "target",
    "contrast": "contrast",
    "source_words": "source_word",
    "language": "language",
    "references": "reference",
}


@dataclass(frozen=True)
class Inputs:
    """Checked inputs. `rows` is the table that they came from, if any, under its own headers."""

    items: list[Any]
    rows: pd.DataFrame | None = None
    folder: Path = field(default_factory=Path)  # where the clips that a file names are

    def __len__(self) -> int:
        return len(self.items)

    def option(self, name: str, given: Any = None) -> list[Any] | None:
        """Each input's value of an argument: as given, or else from its column, or else None."""
        column = self._column(OPTION_COLUMNS[name])
        if given is not None:
            if column is not None:
                warn(f"The column {column.name!r} has no effect, since {name} is given too.")
            return one_each(name, given, len(self))
        if column is None:
            return None
        cells = one_each(name, column, len(self))
        return [None if cell == "" else cell for cell in cells]

    def for_model(self, *, speech: bool) -> "Inputs":
        """The inputs as a speech model or a text model takes them."""
        if not speech:
            for item, given in enumerate(self.items):
                if not isinstance(given, str | list):
                    raise TwinlensError(f"Input {item} is not text, and this model reads text.")
            return self
        paths = self._column("path")
        clips = self.items if paths is None else _checked(paths.tolist(), "path")
        for item, clip in enumerate(clips):
            if is_chat(clip):
                raise TwinlensError(f"Input {item} is a chat, and this model hears clips.")
        if self.rows is not None:
            clips = [str(self.folder / c.strip()) if isinstance(c, str) else c for c in clips]
        return replace(self, items=clips, folder=Path())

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
    return Inputs(_checked(list(islice(given, limits.INPUTS + 1)), name))


def from_rows(rows: pd.DataFrame, name: str, folder: Path | None = None) -> Inputs:
    """The inputs in a table's `text` column, or else in its `path` column."""
    names = [column_name(header) for header in rows]
    if twice := [column for column in names if column and names.count(column) > 1]:
        raise TwinlensError(f"{name} has two columns named {twice[0]!r}.")
    headers = [find_column(rows, column) for column in ("text", "path")]
    headers = [header for header in headers if header is not None]
    if not headers:
        found = ", ".join(map(repr, rows.columns))
        raise TwinlensError(f"{name} needs a column 'text' or 'path', and has {found or 'none'}.")
    rows = rows.reset_index(drop=True)
    cells = rows[headers[0]]
    if len(headers) == 2:  # a manifest may give only some clips a transcript
        cells = cells.astype(object).mask(cells.isna() | cells.isin([""]), rows[headers[1]])
    return Inputs(_checked(cells.tolist(), "rows"), rows, folder or Path())


def _checked(items: list[Any], name: str) -> list[Any]:
    if not items:
        raise TwinlensError(f"There are no {name}.")
    if len(items) > limits.INPUTS:
        raise TwinlensError(f"One call takes at most {limits.INPUTS:,} {name}.")
    return [_one_input(given, f"Input {item}") for item, given in enumerate(items)]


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
