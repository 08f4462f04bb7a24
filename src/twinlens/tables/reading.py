"""The one reader of the tables that people write, for the command line, library and workflow."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens.arguments import cell_text
from twinlens.errors import TwinlensError
from twinlens.tables.cells import natural, storable
from twinlens.tables.delimited import read_delimited
from twinlens.tables.headers import (
    check_distinct,
    find_column,
    has_columns,
    is_blank,
    missing_columns,
)
from twinlens.tables.records import as_table, json_lines_records, json_records, read_parquet_rows
from twinlens.tables.texts import numbered_lines, read_text, warn_of_unseen

__all__ = ["clip_path", "place_in", "read_columns", "read_lines", "read_rows", "read_text"]

COUNTED_IN_ROWS = (".json", ".parquet", ".xlsx", ".xlsm")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


def read_lines(path: str | Path) -> list[str]:
    """The lines that are not blank, as written."""
    lines = list(numbered_lines(path).values())
    if not lines:
        raise TwinlensError(f"{path} is empty.")
    return lines


def read_rows(path: str | Path, required: Sequence[str] = ()) -> pd.DataFrame:
    """A whole table under its own headers, with each cell of the type that its file gives it.

    The index is each row's number in the file. A required name such as `text|path` accepts either.
    """
    rows = _read(path, required)
    if rows.columns.empty:
        raise TwinlensError(f"{path} has no rows.")
    check_distinct(path, rows.columns)
    if not has_columns(rows.columns, required):
        raise missing_columns(path, rows.columns, required)
    rows = rows[~rows.map(is_blank).all(axis="columns")]
    if rows.empty:
        raise TwinlensError(f"{path} has no rows.")
    return rows.astype(object).where(rows.notna(), None)


def read_columns(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    strip: bool = True,
    rename: Mapping[str, str] | None = None,
    others: bool = False,
    lists: Collection[str] = (),
) -> pd.DataFrame:
    """The named columns of a table, as text. The index is each row's number in the file.

    Args:
        required: Every row must fill these. `text|path` accepts either, and comes back as `text`.
        optional: A cell of these is empty text where the file has none.
        strip: Whether to take the spaces off each cell's ends.
        rename: For a column's name here, the header that it has in the file.
        others: Whether to keep the file's other columns too, under their own headers.
        lists: Columns whose cells may be lists. Each cell of these comes back as a list of texts.
    """
    spellings = {names.split("|")[0]: names for names in (*optional, *required)}
    spellings |= {name: header for name, header in (rename or {}).items() if name in spellings}
    needed = [name for name in spellings if name in (rename or {}) or spellings[name] in required]
    rows = read_rows(path, [spellings[name] for name in needed])

    table, used = pd.DataFrame(index=rows.index), []
    for name, names in spellings.items():
        found = [find_column(rows, spelling) for spelling in names.split("|")]
        headers = [header for header in found if header is not None]
        cells = []
        for number, *given in rows[headers].itertuples(name=None):
            place = f"{place_in(path, number)}, column {name!r},"
            texts = _texts(place, given, many=name in lists, strip=strip)
            if not texts and any(name == wanted.split("|")[0] for wanted in required):
                raise TwinlensError(f"{place_in(path, number)}, has no {headers[0]!r}.")
            cells.append(texts if name in lists else "".join(texts))
        table[name] = cells
        used += headers[:1]
    warn_of_unseen(path, (cell for name in table for cell in table[name].explode().items()))
    if others:
        for header, column in storable(rows.drop(columns=used)).items():
            table[f"input_{header}" if header in table else header] = natural(column)
    return table


def place_in(path: str | Path, number: int) -> str:
    """Where a row is, for a message. `number` is its index in what `read_rows` gives."""
    return f"{path}, {'row' if Path(path).suffix.lower() in COUNTED_IN_ROWS else 'line'} {number}"


def clip_path(manifest: str | Path | None, cell: str) -> str:
    """A clip's path counts from its manifest's folder, and may be spelled as on Windows."""
    folder = Path(manifest or "").parent
    return str(folder / cell.strip().replace("\\", "/"))


def _read(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    match Path(path).suffix.lower():
        case ".json":
            return as_table(path, json_records(path))
        case ".jsonl" | ".ndjson":
            return as_table(path, json_lines_records(path))
        case ".parquet":
            return read_parquet_rows(path)
        case ".xlsx" | ".xlsm":
            from twinlens.tables.workbooks import read_workbook  # openpyxl is slow to import

            return read_workbook(path, required)
        case suffix if suffix in OTHER_SPREADSHEETS:
            raise TwinlensError(f"Cannot read {path}. Save it as .xlsx, or as CSV in UTF-8.")
    return read_delimited(path, required)


def _texts(place: str, cells: list[Any], *, many: bool, strip: bool) -> list[str]:
    """The texts in the first of the cells that is filled."""
    cell = next((cell for cell in cells if not is_blank(cell)), None)
    parts = cell if many and isinstance(cell, list) else [cell]
    texts = [cell_text(place, part) for part in parts if not is_blank(part)]
    return [text.strip() for text in texts] if strip else texts
