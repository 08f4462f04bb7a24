"""Files that people write: lists of lines, and tables with named columns."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from twinlens.errors import TwinlensError

SEPARATORS = "\t,;|"
TITLE_LINES = 20

Record = tuple[str, dict[str, object]]  # where a row is, and its cells by column


def read_text(path: str | Path) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TwinlensError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise TwinlensError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise TwinlensError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_lines(path: str | Path) -> list[str]:
    """The lines that are not blank, as written."""
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise TwinlensError(f"{path} is empty.")
    return lines


def read_columns(
    path: str | Path, required: Sequence[str], optional: Sequence[str] = (), *, strip: bool = True
) -> pd.DataFrame:
    """The named columns of a CSV, TSV, JSON Lines or Parquet file, all as text.

    A required name such as `text|path` accepts either column, and comes back as the first.
    """
    reader = {".jsonl": _json_lines, ".parquet": _parquet}.get(Path(path).suffix.lower())
    rows = []
    for place, record in reader(path) if reader else _delimited(path, required):
        cells = {_column(name): _cell(value) for name, value in record.items()}
        if not any(cell.strip() for cell in cells.values()):
            continue
        row = {name: cells.get(name, "") for name in optional}
        for wanted in required:
            names = wanted.split("|")
            row[names[0]] = next((cells[name] for name in names if cells.get(name, "").strip()), "")
            if not row[names[0]]:
                raise TwinlensError(f"{path}, {place}, has no {_listed([wanted])}.")
        rows.append({name: cell.strip() if strip else cell for name, cell in row.items()})
    if not rows:
        raise TwinlensError(f"{path} has no rows.")
    return pd.DataFrame(rows)


def _delimited(path: str | Path, required: Sequence[str]) -> Iterator[Record]:
    lines = io.StringIO(read_text(path)).readlines()
    start, separator = _find_header(path, lines, required)
    # Tab-separated corpora use no quoting, so a lone quotation mark there is text.
    quoted = separator != "\t" or lines[start].startswith('"')
    reader = csv.reader(
        lines[start:],
        delimiter=separator,
        quotechar='"' if quoted else None,
        skipinitialspace=f"{separator} " in lines[start],
        strict=True,
    )
    try:
        header = [_column(name) for name in next(reader)]
        if twice := {name for name in header if name and header.count(name) > 1}:
            raise TwinlensError(f"{path} has two columns named {twice.pop()!r}.")
        for cells in reader:
            place = f"line {start + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise TwinlensError(
                    f"{path}, {place}, has more cells than the header. "
                    f"Put text that holds {separator!r} in quotes."
                )
            if [_column(cell) for cell in cells] != header:
                texts = cells if quoted else map(_undo_spreadsheet_quotes, cells)
                yield place, dict(zip(header, texts, strict=False))
    except csv.Error as error:
        raise TwinlensError(
            f"{path}, line {start + reader.line_num}, has a stray quotation mark ({error})."
        ) from error


def _find_header(path: str | Path, lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    # A header of one column shows no separator, and then the extension decides.
    separators = SEPARATORS if Path(path).suffix.lower() != ".csv" else "," + SEPARATORS
    for start, line in enumerate(lines[:TITLE_LINES]):
        for separator in separators:
            names = {_column(name) for name in line.split(separator)}
            if all(names.intersection(wanted.split("|")) for wanted in required):
                return start, separator
    raise TwinlensError(f"{path} needs a header row that names {_listed(required)}.")


def _json_lines(path: str | Path) -> Iterator[Record]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            record = json.loads(line.strip() or "{}")
        except json.JSONDecodeError as error:
            raise TwinlensError(f"{path}, line {number}, is not JSON: {error.msg}.") from error
        if not isinstance(record, dict):
            raise TwinlensError(f"{path}, line {number}, is not a JSON object.")
        yield f"line {number}", record


def _parquet(path: str | Path) -> Iterator[Record]:
    try:
        records = pd.read_parquet(path).to_dict("records")
    except (OSError, pa.ArrowException) as error:
        raise TwinlensError(f"Cannot read {path} as Parquet: {error}") from error
    return ((f"row {number}", record) for number, record in enumerate(records, 1))


def _undo_spreadsheet_quotes(cell: str) -> str:
    escaped = '""' in cell[1:-1] and re.fullmatch(r'"(?:[^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if escaped else cell


def _cell(value: object) -> str:
    return "" if pd.isna(value) is True else str(value)


def _column(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().strip('"').strip()).casefold()


def _listed(required: Sequence[str]) -> str:
    return " and ".join(" or ".join(map(repr, wanted.split("|"))) for wanted in required)
