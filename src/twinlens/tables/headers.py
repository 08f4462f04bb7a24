"""A table's header: names in any case, with spaces or hyphens, perhaps below a title."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import pandas as pd

from twinlens.errors import TwinlensError, warn
from twinlens.tables.texts import check_cells

TITLE_ROWS = 20  # how far down a header may be
SHOWN_COLUMNS = 30

Grid = list[tuple[int, list[Any]]]  # each row's number in its file, and its cells


def column_name(header: object) -> str:
    """`Source word` and `source-word` are both `source_word`."""
    return re.sub(r"[\s-]+", "_", str(header).strip().strip('"').strip()).casefold()


def find_column(headers: Iterable[Hashable], name: str) -> Hashable | None:
    """The first header that spells `name`."""
    return next((header for header in headers if column_name(header) == column_name(name)), None)


def has_columns(headers: Iterable[Any], required: Sequence[str]) -> bool:
    """Whether each required name is there. One such as `text|path` accepts either."""
    found = {column_name(header) for header in headers}
    return all(found.intersection(map(column_name, wanted.split("|"))) for wanted in required)


def missing_columns(name: object, headers: Iterable[Any], required: Sequence[str]) -> TwinlensError:
    """The error that sets the columns wanted beside those found."""
    wanted = ", and ".join(" or ".join(map(repr, names.split("|"))) for names in required)
    found = [brief(header) for header in headers if not is_blank(header)][:SHOWN_COLUMNS]
    columns = "a column" if len(required) == 1 else "the columns"
    return TwinlensError(f"{name} needs {columns} {wanted}, and has {', '.join(found) or 'none'}.")


def check_distinct(name: object, headers: Iterable[Any]) -> None:
    """Refuse two columns whose names differ at most in spelling."""
    names = pd.Index([column_name(header) for header in headers if not is_blank(header)])
    if names.has_duplicates:
        raise TwinlensError(f"{name} has two columns named {names[names.duplicated()][0]!r}.")


def header_place(rows: Sequence[list[Any]], required: Sequence[str]) -> int | None:
    """Which of the first rows is the header: it has the names, and only titles above it."""
    for place, cells in enumerate(rows[:TITLE_ROWS]):
        if _filled(cells) and has_columns(cells, required):
            return place if _are_titles(rows[:place], _filled(cells)) else None
    return None


def under_header(path: str | Path, titles: list[list[Any]], grid: Grid) -> pd.DataFrame:
    """A table whose header is the grid's first row. Its index is each row's number in the file."""
    (first, header), *body = grid
    check_distinct(path, header)
    if any(map(_filled, titles)):
        warn(f"{path} has its header in row {first}. What is above that is left out.")
    # Files that were laid end to end repeat their header. With one column, that may be a prompt.
    repeats = {number for number, cells in body if cells == header and _filled(header) > 1}
    if repeats:
        warn(f"{path} repeats its header in row {min(repeats)}, which is left out.")
    rows = {number: cells for number, cells in body if _filled(cells) and number not in repeats}
    width = max(map(len, [header, *rows.values()]))
    check_cells(path, len(rows) * width)
    filled_out = [padded(cells, width) for cells in rows.values()]
    table = pd.DataFrame(filled_out, list(rows), range(width), dtype=object)
    names = {place: str(name).strip() for place, name in enumerate(header) if not is_blank(name)}
    unnamed = [place for place in table if place not in names and _filled(table[place])]
    names |= {place: f"column {place + 1}" for place in unnamed}
    return table[sorted(names)].rename(columns=names)


def padded(cells: list[Any], width: int) -> list[Any]:
    """A row may end before its last columns."""
    return cells + [None] * (width - len(cells))


def is_blank(cell: Any) -> bool:
    """Whether a cell is missing, or holds only spaces."""
    if isinstance(cell, str):
        return not cell.strip()
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _filled(cells: Iterable[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def _are_titles(rows: Sequence[list[Any]], width: int) -> bool:
    """A row as wide as the header is itself a header, unless a blank row sets it apart."""
    if not rows or not _filled(rows[-1]):
        return True
    return all(_filled(cells) < width or str(cells[0]).startswith(("#", "sep=")) for cells in rows)
