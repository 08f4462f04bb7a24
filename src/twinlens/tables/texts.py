"""Text files, read whole as UTF-8: their lines, their delimited rows, or their JSON records."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens import limits
from twinlens.errors import TwinlensError
from twinlens.tables.cells import is_chat

Grid = dict[int, list[Any]]  # each row's cells, under its number in its file
Records = dict[int, dict[str, Any]]

HIDDEN_RETURN = "\ud800"  # no UTF-8 file can hold this
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
# A program that quotes cells never leaves a quotation mark in an unquoted one.
_CELL = rf'(?:{QUOTED_CELL}\r?|[^"\t\n]*+)'
PROPERLY_QUOTED = re.compile(rf"{_CELL}(?:[\t\n]{_CELL})*+")
NOT_SPACE = re.compile(r"\S")


def read_exactly(path: str | Path) -> str:
    """Every character of a file."""
    content = bytearray()
    try:
        limits.check_file(path, size=Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            while piece := file.read(2**24):  # a pipe has no size to check beforehand
                content += piece
                limits.check_file(path, size=len(content))
        return content.decode("utf-8-sig")
    except OSError as error:
        raise TwinlensError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TwinlensError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: str | Path, *, keep_returns: bool = False) -> str:
    """A user's file, with `\\n` at the end of each line.

    With `keep_returns`, carriage returns are text, unless the file's own lines end in them.
    """
    text = read_exactly(path)
    if "\0" in text:  # UTF-16 with no mark decodes without an error
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TwinlensError(f"{path}, line {line}, is not UTF-8 text, or holds a NUL character.")
    ends_in_return = re.match(r"[^\r\n]*\r", text)
    return text if keep_returns and not ends_in_return else re.sub(r"\r\n?", "\n", text)


def all_lines(path: str | Path) -> list[str]:
    """A file's lines as written, blank ones too."""
    text = read_text(path)
    if not text.strip():
        raise TwinlensError(f"{path} is empty.")
    limits.check_file(path, rows=text.count("\n"))
    return text.removesuffix("\n").split("\n")


def csv_rows(
    path: str | Path, text: str, separator: str, first_line: int = 1, **dialect: Any
) -> Grid:
    """Every cell is text, so `null`, `NA` and `007` stay as they are."""
    csv.field_size_limit(limits.FILE_BYTES)
    # Before Python 3.13, writers leave a lone return unquoted, where it ends no row.
    lines = io.StringIO(re.sub(r"\r(?!\n)", HIDDEN_RETURN, text))
    reader = csv.reader(lines, delimiter=separator, strict=True, **dialect)
    grid, number = {}, first_line
    try:
        for cells in reader:
            grid[number] = [cell.replace(HIDDEN_RETURN, "\r") for cell in cells]
            number = first_line + reader.line_num
    except csv.Error as error:
        raise TwinlensError(
            f"{path}, line {number}, has a stray quotation mark ({error}). Put the whole cell in "
            "quotes, and double each mark inside it."
        ) from error
    return grid


def tsv_quotes_cells(path: str | Path, text: str) -> bool:
    """pandas and spreadsheets quote the cells that need it. In corpora a quotation mark is text."""
    if text.startswith('"'):
        return True
    if '"' not in text or not PROPERLY_QUOTED.fullmatch(text):
        return False
    inside = "".join(cell[1:-1] for cell in re.findall(QUOTED_CELL, text))
    widths = {line.count("\t") for line in text.split("\n") if line}
    if "\n" in inside and '"' not in inside and len(widths) == 1:
        raise TwinlensError(
            f"{path} has a quotation that a later line closes, so those lines may be one row or "
            "several. Save it as CSV, or with every cell in quotes."
        )
    return bool(re.search('["\t\r\n]', inside))


def json_records(path: str | Path) -> Records:
    """An object on each line, by line. Or by row, those of the one table that the file holds."""
    values = _json_values(path)
    if len(values) == 1:
        (whole,) = values.values()
        if isinstance(whole, list):
            values = dict(enumerate(whole, 1))
        elif isinstance(whole, dict) and Path(path).suffix.lower() == ".json":
            values = dict(enumerate(_rows_within(path, whole), 1))
    limits.check_file(path, rows=len(values))
    for number, record in values.items():
        if not isinstance(record, dict):
            example = '{"text": "..."}'
            raise TwinlensError(f"{place_in(path, number)}, is not a JSON object like {example}.")
        try:
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            message = f"{place_in(path, number)}, is not valid Unicode: it holds {half!a} alone."
            raise TwinlensError(message) from None
    return values


def place_in(path: str | Path, number: int) -> str:
    """Where a row is, for a message."""
    in_rows = Path(path).suffix.lower() in (".json", ".parquet", ".xlsx", ".xlsm")
    return f"{path}, {'row' if in_rows else 'line'} {number}"


def _json_values(path: str | Path) -> dict[int, Any]:
    """JSON is one value and JSON Lines several, and each is often found under the other's name."""
    text, decoder = read_text(path), json.JSONDecoder()
    values: dict[int, Any] = {}
    line, start, end = 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        limits.check_file(path, rows=len(values))
        if line in values:
            raise TwinlensError(f"{path}, line {line}, is not JSON: it goes on after its end.")
        try:
            values[line], end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise TwinlensError(f"{path}, line {line}, is not JSON: {cause}.") from error
    return values


def _rows_within(path: str | Path, whole: dict[str, Any]) -> list[Any]:
    """An object holds a list of rows beside notes on them, or columns, or is itself one row."""
    lists = {name: part for name, part in whole.items() if isinstance(part, list) and part}
    tables = [name for name in lists if isinstance(lists[name][0], dict)]
    if any(map(is_chat, lists.values())):
        return [whole]
    if len(tables) > 1:
        raise TwinlensError(f"{path} has a table under each of {', '.join(tables)}. Keep one.")
    if tables:
        return [_with_prompt(row, lists.get("prompt_templates")) for row in lists[tables[0]]]
    if {type(part) for part in whole.values()} not in ({list}, {dict}):
        return [whole]
    if len({len(cells) for cells in whole.values()}) > 1:
        raise TwinlensError(f"{path} has columns of different lengths: {', '.join(whole)}.")
    columns = {name: pd.Series(cells, dtype=object) for name, cells in whole.items()}
    return pd.DataFrame(columns).to_dict("records")


def _with_prompt(row: Any, templates: list[Any] | None) -> Any:
    """The relations of Hernandez et al. (2024) have templates, with {} for a row's subject."""
    if not templates or not isinstance(row, dict) or "subject" not in row:
        return row
    return {"prompt": str(templates[0]).replace("{}", str(row["subject"]))} | row
