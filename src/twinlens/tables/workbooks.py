"""Excel workbooks, in which text stays text and a number is read as it is shown."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from twinlens import limits
from twinlens.arguments import ShownCell, plain
from twinlens.errors import TwinlensError
from twinlens.files import atomic
from twinlens.tables.cells import as_text
from twinlens.tables.texts import Grid

# What XML cannot hold or would change, and an underscore that looks like Excel's escape for those.
UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
PLAIN_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)")  # such as 00000, 0.00, 0% and #,##0


def read_sheets(
    path: str | Path, only: str | None = None, *, results: bool = False
) -> dict[str, Grid]:
    """Each sheet's cells. A formula gives its result, or its own text if it was never computed."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_file(path, size=sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # of styles and charts, which are not read
            sheets, formulas = _cells(path, only, results)
    except TwinlensError:
        raise
    except Exception as error:  # a damaged workbook fails in any of several parsers
        raise TwinlensError(f"Cannot read {path} as an Excel workbook: {error}") from error
    # openpyxl gives formulas or their results, and never both.
    computed = read_sheets(path, only, results=True) if formulas else {}
    for sheet, row, column in formulas:
        if (result := computed[sheet][row][column]) is not None:
            sheets[sheet][row][column] = result
    return sheets


def write_sheets(sheets: Mapping[str, Iterable[Sequence[Any]]], path: str | Path) -> None:
    """Write each sheet's rows."""
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([_written(sheet, plain(cell)) for cell in row])
    with atomic(path) as scratch:
        workbook.save(scratch)


def check_fits(table: pd.DataFrame) -> None:
    """Excel would cut off what is past its limits."""
    if len(table) > limits.WORKBOOK_ROWS:
        raise TwinlensError(f"Excel holds {limits.WORKBOOK_ROWS:,} rows. Save as Parquet or CSV.")
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if any(len(_escaped(as_text(cell) or "")) > limits.WORKBOOK_CHARACTERS for cell in column):
            raise TwinlensError(
                f"An Excel cell holds {limits.WORKBOOK_CHARACTERS:,} characters, and the column "
                f"{name!r} has a longer one. Save as Parquet or CSV."
            )


def _cells(
    path: str | Path, only: str | None, results: bool
) -> tuple[dict[str, Grid], list[tuple[str, int, int]]]:
    """The cells, and where among them the formulas are."""
    sheets: dict[str, Grid] = {}
    formulas, count = [], 0
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as workbook:
        for sheet in (sheet for sheet in workbook.worksheets if only in (None, sheet.title)):
            sheet.reset_dimensions()  # some programs state a wrong size
            grid = sheets[sheet.title] = {}
            for number, row in enumerate(sheet.rows, 1):
                count += len(row) or 1
                limits.check_file(path, cells=count)
                grid[number] = [_shown(cell.value, cell.number_format) for cell in row]
                formulas += [
                    (sheet.title, number, n) for n, c in enumerate(row) if c.data_type == "f"
                ]
    return sheets, formulas


def _shown(value: Any, number_format: str) -> str | ShownCell | None:
    if value is None or isinstance(value, str):
        return value and unescape(value)
    if isinstance(value, bool):
        return ShownCell(value, str(value).upper())
    if isinstance(value, int | float) and number_format in ("General", "@"):
        return ShownCell(value, f"{value:.15g}")
    if not isinstance(value, int | float) or not (parts := PLAIN_FORMAT.fullmatch(number_format)):
        return ShownCell(value, None)  # dates and money look different in each locale
    thousands, digits, decimals, percent = parts.groups("")
    width = len(digits) + (len(decimals) + 1 if decimals else 0) + (value < 0)
    with localcontext(rounding=ROUND_HALF_UP):
        number = Decimal(repr(value)) * (100 if percent else 1)
        text = f"{number:0{width}{thousands and ','}.{len(decimals)}f}{percent}"
    return text if len(digits) > 1 else ShownCell(value, text)  # 02134 is a code, not a number


def _written(sheet: Any, value: Any) -> Any:
    """Excel keeps 15 digits of a number, so a long id goes in as text."""
    is_short = isinstance(value, int) and abs(value) < 10**15
    if value is None or is_short or (isinstance(value, float) and math.isfinite(value)):
        return value
    cell = WriteOnlyCell(sheet, _escaped(as_text(value) or ""))
    cell.data_type = "s"  # or else a leading = would make it a formula
    return cell


def _escaped(text: str) -> str:
    return UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
