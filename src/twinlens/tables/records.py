"""Tables whose cells have types: JSON, JSON Lines and Parquet."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from twinlens.errors import TwinlensError
from twinlens.tables.headers import column_name
from twinlens.tables.parquet import opened_parquet
from twinlens.tables.texts import check_cells, check_rows, check_size, numbered_lines, read_text

BATCH_ROWS = 128
JSON_LINES = re.compile(r"\s*\{[^\n]*\}[ \t]*\n\s*\{")


def json_records(path: str | Path) -> dict[int, dict[str, Any]]:
    """A list of objects, or an object of columns as pandas writes it, by row."""
    text = read_text(path)
    if not text.strip() or JSON_LINES.match(text):  # each format often has the other's name
        return json_lines_records(path)
    content = _parsed(path, text)
    return _listed_records(path, _by_row(path, content) if isinstance(content, dict) else content)


def json_lines_records(path: str | Path) -> dict[int, dict[str, Any]]:
    """An object on each line, by line."""
    records, lines = {}, numbered_lines(path)
    if next(iter(lines.values()), "").lstrip().startswith("["):
        return _listed_records(path, _parsed(path, "\n".join(lines.values())))
    for number, line in lines.items():
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise TwinlensError(f"{path}, line {number}, is not JSON: {cause}.") from error
        records[number] = _record(f"{path}, line {number},", record)
    return records


def as_table(path: str | Path, records: dict[int, dict[str, Any]]) -> pd.DataFrame:
    """Keys that differ only in spelling are one column."""
    spellings: dict[str, str] = {}
    headers = dict.fromkeys(key for record in records.values() for key in record)
    header_of = {key: spellings.setdefault(column_name(key), key) for key in headers}
    check_cells(path, len(records) * len(spellings))
    rows = [{header_of[key]: cell for key, cell in row.items()} for row in records.values()]
    return pd.DataFrame(rows, index=list(records), dtype=object)


def read_parquet_rows(path: str | Path) -> pd.DataFrame:
    """Cells as Python's values, so that a missing token id turns no other into a float."""
    with opened_parquet(path) as file:
        check_rows(path, file.metadata.num_rows)
        check_cells(path, file.metadata.num_rows * len(file.schema_arrow))
        # A text that many rows repeat is stored once, so only reading tells the size.
        batches, size = [], 0
        for batch in file.iter_batches(BATCH_ROWS):
            size += batch.nbytes
            check_size(path, size)
            batches.append(batch)
        table = pa.Table.from_batches(batches, file.schema_arrow)
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    cells = {name: table[name].to_pylist() for name in names}
    return pd.DataFrame(cells, index=range(1, len(table) + 1), dtype=object)


def _parsed(path: str | Path, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TwinlensError(f"{path} is not JSON: {error}.") from error


def _listed_records(path: str | Path, content: Any) -> dict[int, dict[str, Any]]:
    if not isinstance(content, list):
        raise TwinlensError(f"{path} is not a list of JSON objects.")
    check_rows(path, len(content))
    return {n: _record(f"{path}, row {n},", record) for n, record in enumerate(content, 1)}


def _by_row(path: str | Path, columns: dict[str, Any]) -> list[dict[str, Any]]:
    kinds = {type(cells) for cells in columns.values()}
    if kinds not in ({list}, {dict}):
        return [columns]  # one line of JSON Lines
    if len({len(cells) for cells in columns.values()}) > 1:
        raise TwinlensError(f"{path} is not a list of objects, and has {', '.join(columns)}.")
    series = {name: pd.Series(cells, dtype=object) for name, cells in columns.items()}
    return pd.DataFrame(series).to_dict("records")


def _record(place: str, record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise TwinlensError(f'{place} is not a JSON object, such as {{"text": "..."}}.')
    if len({column_name(key) for key in record}) < len(record):
        raise TwinlensError(f"{place} has one name twice, among {', '.join(map(ascii, record))}.")
    try:
        json.dumps(record, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise TwinlensError(f"{place} is not valid Unicode: it holds {half!a} alone.") from None
    return record
