"""A lens's table, laid out for a terminal."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from twinlens.ffn.names import LATENT, SELF_EMPHASIS, SEMANTIC
from twinlens.tables.kinds import has, variants
from twinlens.views.rows import prepared
from twinlens.views.worded import NUMBERS, worded
from twinlens.views.wording import printable

STYLES = {LATENT: "blue", SEMANTIC: "yellow", SELF_EMPHASIS: "green"}
SHOWN_WHEN_SAVED = 3
PIPE_WIDTH = 200


def print_layers(table: pd.DataFrame, saved_to: str = "") -> None:
    """Print every item, or only the first few if the table was saved."""
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    rows = prepared(table)
    rows["variant"] = variants(rows)
    if "item" not in rows:
        console.print(_table(worded(rows)))
    else:
        items = rows["item"].unique()
        shown = rows[rows["item"].isin(items[:SHOWN_WHEN_SAVED])] if saved_to else rows
        for _, own in shown.groupby("item"):
            for line in str(own["input"].iloc[0]).split("\n"):
                console.print(_text(line, "bold"))
            if target := _target(own):
                console.print(_text(target))
            console.print(_table(worded(own)))
    if saved_to:
        count = f" for {len(items)} input(s)" if "item" in rows else ""
        console.print(_text(f"Wrote {len(table)} rows{count} to {saved_to}"), soft_wrap=True)


def _target(rows: pd.DataFrame) -> str:
    if not has(rows, "target_text") or rows["target_text"].nunique() > 1:
        return ""
    line = f"Target token: {rows['target_text'].dropna().iloc[0]!r}"
    if has(rows, "contrast_text"):
        line += f", rather than {rows['contrast_text'].dropna().iloc[0]!r}"
    return line


def _table(words: pd.DataFrame) -> Table:
    columns = [
        Column(head, justify="right" if head in NUMBERS else "left", overflow="fold")
        for head in words.columns
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in words.to_dict("records"):
        table.add_row(*map(_text, row.values()), style=STYLES.get(row.get("stage")))
    return table


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a control code."""
    return Text(printable(text), style)
