"""CSV and TSV files, as pandas, spreadsheets, corpora and people write them."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from twinlens import limits
from twinlens.errors import TwinlensError, warn
from twinlens.tables.headers import TITLE_ROWS, Grid, header_place, missing_columns, under_header
from twinlens.tables.texts import check_rows, read_text

SEPARATORS = "\t,;|"
HIDDEN_RETURN = "\ud800"  # no UTF-8 file can hold this
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
# A program that quotes cells never leaves a quotation mark in an unquoted one.
_CELL = rf'(?:{QUOTED_CELL}\r?|[^"\t\n]*+)'
PROPERLY_QUOTED = re.compile(rf"{_CELL}(?:[\t\n]{_CELL})*+")


def read_delimited(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    """Every cell is text, so `null`, `NA` and `007` stay as they are."""
    text = _with_plain_line_ends(read_text(path, keep_returns=True))
    check_rows(path, text.count("\n"))
    if text.startswith("```"):  # its closing line would be read as a row
        raise TwinlensError(f"{path} is inside a Markdown code fence. Remove the ``` lines.")
    top = list(islice(io.StringIO(text), TITLE_ROWS))
    start, separator = _find_header(path, top, required)
    text = text.removeprefix("".join(top[:start]))
    if separator == "\t" and not top[start].startswith('"'):
        grid = _tab_separated(path, text, start)
    else:
        grid = parse_quoted(path, text, separator, start, spaced=f"{separator} " in top[start])
    width = len(grid[0][1])
    for number, cells in grid:
        if any(cell.strip() for cell in cells[width:]):
            raise TwinlensError(
                f"{path}, line {number}, has more cells than the header, which has "
                f"{', '.join(map(repr, grid[0][1]))}. Put text that holds {separator!r} in quotes."
            )
    return under_header(path, [line.split(separator) for line in top[:start]], grid)


def parse_quoted(
    path: str | Path, text: str, separator: str, start: int = 0, *, spaced: bool = False
) -> Grid:
    """Rows in which a cell may be quoted. `start` lines of the file come before `text`."""
    csv.field_size_limit(limits.FILE_BYTES)
    # Before Python 3.13, writers leave a lone return unquoted, where it ends no row.
    lines = io.StringIO(re.sub(r"\r(?!\n)", HIDDEN_RETURN, text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    grid, number = [], start + 1
    try:
        for cells in reader:
            grid.append((number, [cell.replace(HIDDEN_RETURN, "\r") for cell in cells]))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise TwinlensError(
            f"{path}, line {number}, has a stray quotation mark ({error}). Put the whole cell in "
            "quotes, and double each mark inside it."
        ) from error
    return grid


def _with_plain_line_ends(text: str) -> str:
    """Where every line ends as on Windows or an old Mac, so do the lines inside cells."""
    if re.match(r"[^\r\n]*\r(?!\n)", text):
        return re.sub(r"\r\n?", "\n", text)
    return text.replace("\r\n", "\n") if text.count("\r\n") == text.count("\n") else text


def _find_header(path: str | Path, lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    first = next((line for line in lines if line.strip()), "")
    # A header of one column shows no separator, and then the extension decides.
    separators = "," + SEPARATORS if Path(path).suffix.lower() == ".csv" else SEPARATORS
    commonest = max(separators, key=first.count)
    found = []
    for separator in separators if required else commonest:
        start = header_place([line.split(separator) for line in lines], required)
        if start is not None:
            found.append((start, separator))
    if not first:
        raise TwinlensError(f"{path} is empty.")
    if not found:
        raise missing_columns(path, [name.strip() for name in first.split(commonest)], required)
    return min(found, key=lambda place: place[0])


def _tab_separated(path: str | Path, text: str, start: int) -> Grid:
    """pandas and spreadsheets quote cells, while in corpora a quotation mark is text."""
    lines = enumerate(re.split(r"\r?\n", text), start + 1)
    literal = [
        (number, [_unescaped(c) for c in line.split("\t")]) for number, line in lines if line
    ]
    if '"' not in text or not PROPERLY_QUOTED.fullmatch(text):
        return literal
    quoted = parse_quoted(path, text, "\t", start)
    if any('"' in cell for _, cells in quoted for cell in cells):
        return quoted
    spanning = [number for number, cells in quoted if re.search("[\t\r\n]", "".join(cells))]
    if not spanning:
        return literal  # nothing needed its quotation marks, so they are text
    widths = {len(cells) for _, cells in literal}
    if len(widths) > 1 or len(literal) == len(quoted):
        return quoted
    as_one = widths == {1}  # both readings give a whole table
    warn(
        f"{path}, line {spanning[0]}, opens a quotation that a later line closes. Those lines are "
        f"read as {'one row' if as_one else 'separate rows'}. If that is wrong, save it as CSV."
    )
    return quoted if as_one else literal


def _unescaped(cell: str) -> str:
    """Some sentences of a corpus still carry the doubled marks of an earlier CSV."""
    escaped = (cell == '""' or '""' in cell[1:-1]) and re.fullmatch(QUOTED_CELL, cell)
    return cell[1:-1].replace('""', '"') if escaped else cell
