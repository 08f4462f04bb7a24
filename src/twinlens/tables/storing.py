"""Saving and reading tables with their descriptions, in the format that the extension names."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import pandas as pd

from twinlens.arguments import is_many, plain
from twinlens.errors import TwinlensError
from twinlens.files import atomic, check_outputs
from twinlens.tables.cells import storable
from twinlens.tables.description import as_attrs, model_names, shared_description
from twinlens.tables.dtypes import NESTED, column_types, typed
from twinlens.tables.exports import read_flat, write_flat
from twinlens.tables.labels import label_columns, stored_description, within_footer
from twinlens.tables.metadata import TEXT_FORMATS, load_metadata, sidecar_of, write_sidecar
from twinlens.tables.parquet import (
    FORMAT_VERSION,
    read_batches,
    read_parquet,
    table_writer,
    write_for_pandas,
    write_table,
)
from twinlens.tables.versions import package_versions

__all__ = [
    "EXPORT_FORMATS",
    "export",
    "joined",
    "read_batches",
    "read_metadata",
    "read_table",
    "save_table",
    "stack_frames",
    "table_writer",
    "write_table",
]

EXPORT_FORMATS = (*TEXT_FORMATS, ".parquet", ".xlsx")


def save_table(table: pd.DataFrame | Sequence[pd.DataFrame], path: str | Path) -> None:
    """Save a table with its model, settings, inputs and targets, for `read_table` to bring back.

    Args:
        table: Any table. A list of them is joined, with a `model` column if their models differ.
        path: Ends in .parquet, .csv, .tsv, .json, .jsonl, .ndjson or .xlsx. The text formats have
            no room for a description, so they get a second file, `PATH.twinlens`.
    """
    tables = list(table) if isinstance(table, list | tuple) else [table]
    if not tables or not all(isinstance(one, pd.DataFrame) for one in tables):
        raise TwinlensError(f"table must be a DataFrame or a list of them, not {brief(table)}.")
    rows = _tidy(joined([_with_index(one) for one in tables]))
    settings = rows.attrs.get("settings", {})
    check_outputs({"path": path}, [rows.attrs.get("model"), settings.get("save_states")])
    about = {"packages": package_versions()} | stored_description(rows)
    about["columns"] = column_types(rows)
    if _format_of(path) == ".parquet":
        rows, about = within_footer(rows, about)
        write_for_pandas(rows, path, about)
        return
    labels = label_columns(rows)  # whoever opens such a file sees no description
    about["labels"] = list(labels)
    export(rows.assign(**labels), path, about)
    write_sidecar(path, about)


def read_table(
    paths: str | Path | Iterable[str | Path], columns: list[str] | None = None
) -> pd.DataFrame:
    """Read what `save_table`, the command line or the workflow wrote, with its description.

    Args:
        paths: One file, or several to lay end to end. Tables of different models get a `model`
            column, and each keeps its description.
        columns: The columns to read, if not all.
    """
    several: Any = paths if is_many(paths) else [paths]
    return joined([_read_one(_checked_path(path), columns) for path in several])


def read_metadata(path: str | Path) -> dict[str, Any]:
    """A saved table's format version, lens, model, revision, settings, inputs and packages."""
    about = load_metadata(_checked_path(path))
    if not about.keys() & {"format", "lens", "target_text"}:
        where = f"no {sidecar.name} beside it" if (sidecar := sidecar_of(path)) else "none inside"
        raise TwinlensError(f"{path} has no description by twinlens: there is {where}.")
    return as_attrs(about)


def export(frame: pd.DataFrame, path: str | Path, metadata: Mapping[str, Any]) -> None:
    """Write one file, with the metadata if its format has room for it."""
    suffix = _format_of(path)
    if suffix == ".parquet":
        write_table(frame, path, metadata)
        return
    with atomic(path) as scratch:
        write_flat(frame, scratch, suffix, {"format": FORMAT_VERSION, **metadata})


def joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables end to end. Unlike `pandas.concat`, this keeps each model's description."""
    if len(tables) < 2:
        return stack_frames(tables)
    about = shared_description(tables)
    if names := model_names(tables):
        groups = {
            name: [t for t, n in zip(tables, names, strict=True) if n == name] for name in names
        }
        about["models"] = {name: shared_description(group) for name, group in groups.items()}
        tables = [table.assign(model=name) for table, name in zip(tables, names, strict=True)]
    whole = stack_frames(tables)
    whole.attrs = about
    return whole


def stack_frames(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, without letting an empty part change a column's type."""
    frames = list(frames)
    filled = [frame for frame in frames if len(frame)] or frames or [pd.DataFrame()]
    return pd.concat(filled, ignore_index=True)


def _read_one(path: Path, columns: list[str] | None) -> pd.DataFrame:
    is_flat = path.suffix.lower() in (*TEXT_FORMATS, ".xlsx")
    table = read_flat(path) if is_flat else read_parquet(path, columns)
    about = load_metadata(path)
    types, labels = about.pop("columns", {}), about.pop("labels", [])
    if is_flat:
        table = table.reindex(columns=list(types)) if table.empty and types else table
        table = typed(table.drop(columns=labels, errors="ignore"), types)
        table = table if columns is None else table.filter(columns)
    else:
        for name in (name for name in table if types.get(name) == NESTED):
            table[name] = pd.Series([plain(cell) for cell in table[name]], dtype=object)
    table.attrs = as_attrs(about if "lens" in about else about | _prompts_beside(path))
    return table


def _prompts_beside(path: Path) -> dict[str, list[str | None]]:
    """The first release's workflow kept the prompts of `lens.parquet` only in `judged.parquet`."""
    judged = path.with_name("judged.parquet")
    if path.name != "lens.parquet" or not judged.is_file():
        return {}
    prompts = read_parquet(judged, ["item", "prompt"]).set_index("item")["prompt"].to_dict()
    return {"inputs": [prompts.get(item) for item in range(max(prompts, default=-1) + 1)]}


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """A named index, as `groupby` leaves, is data."""
    names = [name for name in table.index.names if name is not None and name not in table]
    return table.reset_index(names) if names else table


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Columns that every format can hold."""
    table = table.rename(columns=str)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise TwinlensError(f"The table has two columns named {twice!r}.")
    return storable(table)


def _format_of(path: str | Path) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in EXPORT_FORMATS:
        raise TwinlensError(f"Cannot write {path}. Use one of {', '.join(EXPORT_FORMATS)}.")
    return suffix


def _checked_path(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise TwinlensError(f"A table is read from a file's path, not from {brief(path)}.")
    return Path(path)
