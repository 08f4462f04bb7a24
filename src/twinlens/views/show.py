"""A page for any lens's table, as a file or in a notebook."""

import html
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from twinlens.errors import TwinlensError
from twinlens.files import FIGURE_FORMATS, atomic
from twinlens.tables.kinds import kind_of, variants
from twinlens.views import wording
from twinlens.views.explorer.data import explorer_data
from twinlens.views.pages import data_url, render
from twinlens.views.plot import ITEMS_IN_FULL, draw
from twinlens.views.rows import Tables, prepared, title_of
from twinlens.views.worded import NUMBERS, worded

PAGE_FORMATS = (".html", ".htm", *FIGURE_FORMATS)
MOST_TABLES = 100  # on a page that has one for each item
EXPLORED = ("ffn_lens", "logit_lens", "decoder_lens")


@dataclass(frozen=True, repr=False)
class LayerView:
    """What `show` returns. A notebook displays it."""

    html: str
    figure: Callable[[], Figure]

    def save(self, path: str | Path) -> None:
        """Write the page, or the table's figure if the name ends in .png, .pdf or .svg."""
        suffix = Path(path).suffix.lower()
        if suffix and suffix not in PAGE_FORMATS:
            raise TwinlensError(f"Cannot write {path}. Use one of {', '.join(PAGE_FORMATS)}.")
        with atomic(path) as scratch:
            if suffix in FIGURE_FORMATS:
                self.figure().savefig(scratch, format=suffix[1:])
            else:
                scratch.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:720px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def show(table: Tables, inputs: Sequence[object] | None = None, model: str = "model") -> LayerView:
    """A page for what any lens, `ablate`, `ffn_chain` or `score` returned.

    The table knows its inputs and its model. `inputs` and `model` give them other names.
    Several tables, in a list or a dict by name, stand side by side.
    """
    rows = prepared(table, inputs)
    title = title_of(table, None if model == "model" else model)
    if kind_of(rows).name in EXPLORED:
        explorer = explorer_data({"": _examples(rows)})
        page = render("show.html", title=title, explorer=explorer)
    else:
        page = render("show.html", title=title, explorer=None, **_figure_and_tables(rows, title))
    return LayerView(page, partial(draw, rows, title))


def _examples(rows: pd.DataFrame) -> pd.DataFrame:
    """In the shape of a study's examples. Of a user's own columns, only `reference` is shown."""
    clashing = ["name", "group", "source", "answer", "right", "score", "metric", "rule", "out_of"]
    return rows.drop(columns=clashing, errors="ignore").assign(
        variant=variants(rows, apart=["model", "dataset"]),
        model=rows.get("model", ""),
        dataset=rows.get("dataset", ""),
        prompt=rows["input"],
        label=rows.get("stage"),
        explained=_spelled(rows, "target"),
        contrasted=_spelled(rows, "contrast"),
    )


def _spelled(rows: pd.DataFrame, column: str) -> pd.Series | None:
    """A token's text, or its id where the table has lost that."""
    if column not in rows:
        return None
    numbered = rows[column].map("#{:.0f}".format, na_action="ignore")
    return rows.get(f"{column}_text", numbered).astype(object).fillna(numbered)


def _figure_and_tables(rows: pd.DataFrame, title: str) -> dict[str, Any]:
    rows = rows.assign(variant=variants(rows))
    drawn = rows
    if kind_of(rows).name == "ffn_chain":
        drawn = rows[rows.groupby(["item", "variant"], sort=False).ngroup() < ITEMS_IN_FULL]
    picture = io.BytesIO()
    draw(drawn, title).savefig(picture, format="png", dpi=150)
    items = [own for _, own in rows.groupby("item")] if "item" in rows else [rows]
    tables = [
        (wording.heading(own.iloc[0], 300) if "item" in own else "", worded(own))
        for own in items[:MOST_TABLES]
    ]
    return {
        "kind": kind_of(rows).name,
        "picture": data_url(picture.getvalue(), "image/png"),
        "tables": tables,
        "numeric": NUMBERS,
        "left_out": len(items[MOST_TABLES:]),
    }
