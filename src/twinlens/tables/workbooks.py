"""Excel workbooks, in which text stays text."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from twinlens.errors import TwinlensError, warn
from twinlens.tables.headers import Grid, header_place, is_blank, missing_columns, under_header
from twinlens.tables.texts import check_cells, check_size

# What XML cannot hold or would change, and an underscore that looks like Excel's escape for those.
UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def read_workbook(path: str | Path, required: Sequence[str]) -> pd.DataFrame:
    """The first sheet that has the required columns."""
    sheets = read_sheets(path)
    places = {
        name: place
        for name, grid in sheets.items()
        if (place := header_place([cells for _, cells in grid], required)) is not None
    }
    if not places:
        rows = (cells for grid in sheets.values() for _, cells in grid)
        first = next((cells for cells in rows if not all(map(is_blank, cells))), [])
        raise missing_columns(path, first, required)
    name, *others = places
    if others:
        warn(f"Only the sheet {name!r} of {path} is read, and not {', '.join(map(repr, others))}.")
    titles, grid = sheets[name][: places[name]], sheets[name][places[name] :]
    return under_header(path, [cells for _, cells in titles], grid)


def read_sheets(path: str | Path) -> dict[str, Grid]:
    """Each sheet's cells. A formula gives its result, or its own text if it was never computed."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(part.file_size for part in archive.infolist()))
        results, typed = _cells(path, data_only=True), _cells(path, data_only=False)
    except TwinlensError:
        raise
    except Exception as error:  # a damaged workbook fails in any of several parsers
        raise TwinlensError(f"Cannot read {path} as an Excel workbook: {error}") from error
    sheets: dict[str, Grid] = {name: [] for name in results}
    for name, grid in sheets.items():
        for number, rows in enumerate(zip(results[name], typed[name], strict=True), 1):
            cells = [text if result is None else result for result, text in zip(*rows, strict=True)]
            grid.append((number, [unescape(c) if isinstance(c, str) else c for c in cells]))
    return sheets


def write_sheets(sheets: Mapping[str, Iterable[Sequence[Any]]], path: Path) -> None:
    """Write each sheet's rows."""
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([_text(sheet, c) if isinstance(c, str) else c for c in row])
    workbook.save(path)


def escaped(text: str) -> str:
    """Text as a workbook stores it."""
    return UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _cells(path: str | Path, *, data_only: bool) -> dict[str, list[tuple]]:
    with warnings.catch_warnings(action="ignore"):  # of styles and charts, which are not read
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=data_only)
        with closing(workbook):
            sheets: dict[str, list[tuple]] = {}
            count = 0
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size
                rows = sheets.setdefault(sheet.title, [])
                for row in sheet.values:
                    count += len(row) or 1
                    check_cells(path, count)
                    rows.append(row)
            return sheets


def _text(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, escaped(text))
    cell.data_type = "s"  # or else a leading = would make it a formula
    return cell
