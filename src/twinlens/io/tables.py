"""Parquet tables that say how they were made, and exports that spreadsheets open safely."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from twinlens.errors import TwinlensError
from twinlens.io.files import atomic

FORMAT_VERSION = 1
EXPORT_FORMATS = (".csv", ".tsv", ".jsonl", ".json", ".parquet")


@contextmanager
def table_writer(
    path: str | Path, metadata: Mapping[str, Any]
) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows, so that a table never has to fit in memory."""
    stamp = {"twinlens": json.dumps({"format": FORMAT_VERSION, **metadata}, default=str)}
    with atomic(path) as scratch, ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []
        empty = pa.table({}, metadata=stamp)

        def append(frame: pd.DataFrame) -> None:
            nonlocal empty
            table = pa.Table.from_pandas(frame, preserve_index=False)
            table = table.replace_schema_metadata(stamp)
            if frame.empty:
                empty = table  # it has no types for the later rows to follow
                return
            if not writers:
                writers.append(stack.enter_context(pq.ParquetWriter(scratch, table.schema)))
            writers[0].write_table(table.cast(writers[0].schema))

        yield append
        if not writers:
            pq.write_table(empty, scratch)


def write_table(frame: pd.DataFrame, path: str | Path, metadata: Mapping[str, Any]) -> None:
    with table_writer(path, metadata) as append:
        append(frame)


def read_table(
    paths: str | Path | Iterable[str | Path], columns: list[str] | None = None
) -> pd.DataFrame:
    """One table, or several laid end to end."""
    paths = [paths] if isinstance(paths, str | Path) else paths
    return stack_frames(pq.ParquetFile(path).read(columns).to_pandas() for path in paths)


def read_batches(path: str | Path, rows: int) -> Iterator[pd.DataFrame]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(rows, row_groups=[group]):
                yield batch.to_pandas()


def stack_frames(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, without letting an empty part change a column's type."""
    frames = list(frames)
    filled = [frame for frame in frames if len(frame)] or frames or [pd.DataFrame()]
    return pd.concat(filled, ignore_index=True)


def read_metadata(path: str | Path) -> dict[str, Any]:
    """The format version, model, settings and package versions stored with a table."""
    return json.loads(pq.read_schema(path).metadata[b"twinlens"])


def export(frame: pd.DataFrame, path: str | Path, metadata: Mapping[str, Any]) -> None:
    """Write a table in the format that its extension names."""
    suffix = Path(path).suffix.lower()
    if suffix not in EXPORT_FORMATS:
        raise TwinlensError(f"Cannot write {path}. Use one of {', '.join(EXPORT_FORMATS)}.")
    if suffix == ".parquet":
        write_table(frame, path, metadata)
        return
    with atomic(path) as scratch:
        if suffix in (".json", ".jsonl"):
            frame.to_json(scratch, orient="records", lines=suffix == ".jsonl", force_ascii=False)
        else:
            cells = frame.map(_spreadsheet_cell)
            cells.to_csv(scratch, sep="," if suffix == ".csv" else "\t", index=False)


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list | np.ndarray):
        return json.dumps(np.asarray(value).tolist(), ensure_ascii=False)
    runs_as_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if runs_as_formula else value
