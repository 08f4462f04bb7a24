"""A table says how it was made: what a row needs in its columns, and all of it in `attrs`."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

import pandas as pd

from twinlens.arguments import is_many, plain
from twinlens.tables.cells import input_cell, is_chat
from twinlens.tables.inputs import Inputs
from twinlens.tables.parquet import stack_frames

# Settings that change no row's meaning, or that the rows show under another name.
SAID_OTHERWISE = (
    *("device", "batch_size", "memory_gb", "allow_pickle", "save_states"),
    *("centre", "tuned", "sublayers", "references", "targets", "positions", "layers"),
)


class _SharedList(list):
    """pandas deep-copies `attrs` in every operation, which is slow with a value for each input."""

    def __deepcopy__(self, memo: dict) -> "_SharedList":
        return self


def described(
    table: pd.DataFrame,
    *,
    lens: str,
    model: str,
    revision: str | None,
    settings: Mapping[str, Any],
    inputs: Inputs | Sequence[Any],
    **more: Any,
) -> pd.DataFrame:
    """`lens` names the call that made the table, and `settings` holds its defaults too."""
    given = inputs.items if isinstance(inputs, Inputs) else inputs
    about: dict[str, Any] = {"lens": lens, "model": model, "revision": revision}
    about["settings"] = settings
    about["inputs"] = [_stored_input(one, item) for item, one in enumerate(given)]
    table["made_by"], table["model"] = lens, model
    if "item" in table:
        table["input"] = table["item"].map(dict(enumerate(map(input_cell, about["inputs"]))))
    table.attrs |= as_attrs(about | more)
    return table


def input_cells(inputs: Inputs) -> list[str]:
    """Each input, as the column `input` spells it."""
    return [input_cell(_stored_input(one, item)) for item, one in enumerate(inputs.items)]


def joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables end to end, with an item for each input and a column for each setting that differs."""
    if len(tables) < 2:
        return stack_frames(tables)
    about = _shared(tables)
    models: dict[str, list[pd.DataFrame]] = {}
    for table in tables:
        models.setdefault(table.attrs.get("model") or "", []).append(table)
    if len(models) > 1 and "" not in models:
        about["models"] = {name: _shared(own) for name, own in models.items()}
        tables = [t if "model" in t else t.assign(model=t.attrs["model"]) for t in tables]
    if all("made_by" in table for table in tables):
        tables = _with_differences(tables)
    whole = stack_frames(tables)
    if {"item", "input"} <= set(whole) and whole.groupby("item")["input"].nunique().max() > 1:
        whole["item"] = whole.groupby(["item", "input"], sort=False, dropna=False).ngroup()
        for part in (about, *about.get("models", {}).values()):
            part.pop("inputs", None)  # by the old numbers
    whole.attrs = about
    return whole


def as_attrs(about: Mapping[str, Any]) -> dict[str, Any]:
    """A description in values that JSON holds, but for token ids as keys, which stay numbers."""
    attrs = _storable(about)
    if "target_text" in attrs:
        attrs["target_text"] = {int(token): text for token, text in attrs["target_text"].items()}
    if "models" in attrs and isinstance(attrs["models"], dict):
        attrs["models"] = {name: as_attrs(part) for name, part in attrs["models"].items()}
    return attrs


def _shared(tables: Sequence[pd.DataFrame]) -> dict[str, Any]:
    """What is true of all the tables."""
    first, *others = (table.attrs for table in tables)
    return {key: value for key, value in first.items() if all(o.get(key) == value for o in others)}


def _with_differences(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    settings = [dict(table.attrs.get("settings") or {}) for table in tables]
    versions = {(table.attrs.get("model"), table.attrs.get("revision")) for table in tables}
    if len(versions) > len(dict(versions)):  # one model at two revisions
        for table, own in zip(tables, settings, strict=True):
            own["revision"] = table.attrs.get("revision")
    said = {*SAID_OTHERWISE, *(name for table in tables for name in table)}
    differing = []
    for name in dict.fromkeys(name for own in settings for name in own if name not in said):
        values = [own[name] for own in settings if name in own]
        if not any(map(is_many, values)) and len(set(values)) > 1:
            differing.append(name)
    pairs = zip(tables, settings, strict=True)
    return [table.assign(**{name: own.get(name) for name in differing}) for table, own in pairs]


def _stored_input(given: Any, item: int) -> Any:
    """Samples are too large to keep, so a clip that is no file gets a name."""
    return given if isinstance(given, str | PathLike) or is_chat(given) else f"Clip {item}"


def _storable(value: Any) -> Any:
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): _storable(inner) for key, inner in value.items()}
    if is_many(value):
        return _SharedList(map(_storable, value))
    value = plain(value)
    if (
        value is None
        or isinstance(value, int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    return fspath(value) if isinstance(value, PathLike) else str(value).removeprefix("torch.")
