"""A study's figures and tables, numbered and captioned."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from twinlens.views import wording
from twinlens.views.pages import data_url
from twinlens.views.saving import NARROW_SUFFIX

PIXELS_PER_INCH = 104  # at which a figure's text is the size of the page's
WHOLE_UP_TO, FIRST_ROWS = 64, 16
HEADS = {
    "id": "claim",
    "dataset": "data",
    "n": "items",
    "sd": "standard deviation",
    "side": "must be",
}


def figures_of(
    folder: Path, texts: Mapping[str, Any], numbers: Iterator[int]
) -> list[dict[str, Any]]:
    """In the order of their captions. A file is named `kind`, or `kind--model`."""
    figures = []
    for path in _in_order(list(folder.glob("[!.]*.png")), texts["figures"]):
        kind, _, subject = path.stem.partition("--")
        with Image.open(path) as image:
            scale = PIXELS_PER_INCH / image.info["dpi"][0]
            width, height = (round(scale * side) for side in image.size)
        narrow = path.with_suffix(NARROW_SUFFIX)
        figures.append(
            {
                "number": next(numbers),
                "kind": kind,
                "subject": subject,
                "caption": texts["figures"].get(kind, ""),
                "picture": data_url(path.read_bytes(), "image/png"),
                "narrow": narrow.exists() and data_url(narrow.read_bytes(), "image/webp"),
                "width": width,
                "height": height,
            }
        )
    return figures


def tables_of(folder: Path, study: Any, numbers: Iterator[int]) -> list[dict[str, Any]]:
    """Each with its whole CSV file. Of a long table the page shows the first rows."""
    captions = study.texts["tables"]
    tables = []
    for path in _in_order([folder / f"{name}.csv" for name in study.tables], captions):
        table = study.tables[path.stem]
        if table.empty:  # such as that of a tuned lens that was off
            continue
        shown = table if len(table) <= WHOLE_UP_TO else table.head(FIRST_ROWS)
        words = readable(shown, study.texts.get("names", {}))
        # What every row shares is said once, above the rows.
        shared = [head for head in words if len(words) > 1 and words[head].nunique() == 1]
        shared = [head for head in shared if head not in words.attrs["numbers"]]
        tables.append(
            {
                "number": next(numbers),
                "caption": captions.get(path.stem, path.stem),
                "file": f"{folder.parent.name}-{path.name}",
                "csv": data_url(path.read_bytes(), "text/csv"),
                "length": len(table),
                "shared": {head: words[head].iloc[0] for head in shared},
                "words": words.drop(columns=shared),
            }
        )
    return tables


def readable(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """As text, under heads in words. `attrs["numbers"]` lists the columns of numbers.

    `names` gives the words for a study's own columns and measures.
    """

    def named(name: str) -> str:
        return names.get(name, HEADS.get(name, name.replace("_", " ")))

    words, numbers = {}, []
    for column, cells in table.dropna(axis=1, how="all").items():
        head = named(column)
        if column in ("low", "high") and {"low", "high"} <= set(table.columns):
            head = "95% interval"
            words[head] = list(map(wording.interval, table["low"], table["high"]))
        elif pd.api.types.is_bool_dtype(cells):
            words[head] = ["yes" if cell else "no" for cell in cells]
        elif pd.api.types.is_numeric_dtype(cells):
            words[head] = list(map(wording.number, cells))
        else:
            spell = named if column == "measure" else str
            words[head] = [spell(cell) if pd.notna(cell) else "" for cell in cells]
            continue
        numbers.append(head)
    result = pd.DataFrame(words)
    result.attrs["numbers"] = numbers
    return result


def _in_order(paths: list[Path], captions: Mapping[str, str]) -> list[Path]:
    places = {kind: place for place, kind in enumerate(captions)}
    return sorted(paths, key=lambda path: (places.get(path.stem.split("--")[0], len(places)), path))
