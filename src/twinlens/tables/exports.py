"""Tables in CSV, TSV, JSON, JSON Lines and Excel, where no text runs as a formula."""

import csv
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from twinlens import limits
from twinlens.arguments import plain
from twinlens.errors import TwinlensError
from twinlens.tables.cells import as_json, as_text
from twinlens.tables.delimited import parse_quoted
from twinlens.tables.headers import padded
from twinlens.tables.records import json_lines_records, json_records
from twinlens.tables.texts import read_exactly

SEPARATOR = {".csv": ",", ".tsv": "\t"}
# Text that already starts with the guarding ' gets another, so that reading can take one off.
FORMULA = re.compile(r"'*\s*[=+\-@]")
DESCRIPTION_SHEET = "twinlens"
DESCRIPTION_PART = 4_000  # characters to a cell, with room for escapes


def write_flat(table: pd.DataFrame, path: Path, suffix: str, about: Mapping[str, Any]) -> None:
    """Write in the format that `suffix` names. Only a workbook has room for the description."""
    if suffix in SEPARATOR:
        _write_delimited(table, path, SEPARATOR[suffix])
    elif suffix == ".xlsx":
        _write_workbook(table, path, about)
    else:
        records = (as_json(record) for record in table.to_dict("records"))
        if suffix == ".json":
            path.write_text("[" + ",\n".join(records) + "]\n", encoding="utf-8")
        else:
            path.write_text("".join(f"{record}\n" for record in records), encoding="utf-8")


def read_flat(path: Path) -> pd.DataFrame:
    """The cells that `write_flat` wrote, which may not have their types back yet."""
    suffix = path.suffix.lower()
    if suffix in SEPARATOR:
        grid = parse_quoted(path, read_exactly(path), SEPARATOR[suffix])
        rows = [(number, [_unguarded(cell) for cell in cells]) for number, cells in grid if cells]
    elif suffix == ".xlsx":
        rows = next(iter(_sheets(path).values()))
    else:
        records = json_records(path) if suffix == ".json" else json_lines_records(path)
        return pd.DataFrame(list(records.values()), dtype=object)
    header = rows[0][1] if rows else []
    for number, cells in rows:
        if len(cells) > len(header) or (suffix in SEPARATOR and len(cells) < len(header)):
            raise TwinlensError(f"{path}, row {number}, has not as many cells as the header.")
    body = [padded(cells, len(header)) for _, cells in rows[1:]]
    return pd.DataFrame(body, columns=header, dtype=object)


def workbook_description(path: Path) -> str:
    """The JSON that `write_flat` put in a sheet of its own, or empty text."""
    return "".join(cells[0] for _, cells in _sheets(path).get(DESCRIPTION_SHEET, []) if cells)


def check_fits_workbook(table: pd.DataFrame) -> None:
    """Excel would cut off what is past its limits."""
    if len(table) > limits.WORKBOOK_ROWS:
        raise TwinlensError(f"Excel holds {limits.WORKBOOK_ROWS:,} rows. Save as Parquet or CSV.")
    from twinlens.tables.workbooks import escaped  # openpyxl is slow to import

    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if any(len(escaped(as_text(cell) or "")) > limits.WORKBOOK_CHARACTERS for cell in column):
            raise TwinlensError(
                f"An Excel cell holds {limits.WORKBOOK_CHARACTERS:,} characters, and the column "
                f"{name!r} has a longer one. Save as Parquet or CSV."
            )


def _write_delimited(table: pd.DataFrame, path: Path, separator: str) -> None:
    texts = table.select_dtypes(exclude=["number", "bool"]).astype(object).map(_guarded)
    # Before Python 3.13, a lone carriage return is quoted only if all text is.
    has_return = any("\r" in str(cell) for name in texts for cell in (name, *texts[name]))
    table.assign(**texts).rename(columns=_guarded).to_csv(
        path,
        sep=separator,
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL,
    )


def _write_workbook(table: pd.DataFrame, path: Path, about: Mapping[str, Any]) -> None:
    from twinlens.tables.workbooks import write_sheets

    check_fits_workbook(table)
    rows = [[_workbook_cell(cell) for cell in row] for row in table.itertuples(index=False)]
    stored = json.dumps(about, default=str)
    starts = range(0, len(stored), DESCRIPTION_PART)
    parts = [[stored[start : start + DESCRIPTION_PART]] for start in starts]
    write_sheets({"table": [list(table), *rows], DESCRIPTION_SHEET: parts}, path)


def _sheets(path: Path) -> dict[str, Any]:
    from twinlens.tables.workbooks import read_sheets

    return read_sheets(path)


def _workbook_cell(cell: Any) -> Any:
    """Excel keeps 15 digits of a number, so a long id goes in as text."""
    cell = plain(cell)
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else str(cell)
    return cell if isinstance(cell, int) and abs(cell) < 10**15 else as_text(cell)


def _guarded(cell: Any) -> str | None:
    is_text = isinstance(cell, str)
    return f"'{cell}" if is_text and FORMULA.match(cell) else as_text(cell)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
