"""A lens's table, laid out for a terminal."""

from collections.abc import Sequence

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from twinlens.lenses.ffn.stage_names import LATENT, SELF_EMPHASIS, SEMANTIC

STYLES = {LATENT: "blue", SEMANTIC: "yellow", SELF_EMPHASIS: "green"}
SHOWN_WHEN_SAVED = 3
PIPE_WIDTH = 200


def print_layers(table: pd.DataFrame, inputs: Sequence[str], saved_to: str | None) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    for item, rows in table.groupby("item"):
        if saved_to and item >= SHOWN_WHEN_SAVED:
            break
        for line in inputs[item].split("\n"):
            console.print(_text(line, "bold"))
        if spelled := table.attrs.get("target_text"):
            console.print(_text(f"Target token: {spelled[rows['target'].iloc[0]]!r}"))
        console.print(_ffn_table(rows) if "tokens" in rows else _decoder_table(rows))
    if saved_to:
        console.print(_text(f"Wrote {len(table)} rows for {len(inputs)} input(s) to {saved_to}"))


def _ffn_table(rows: pd.DataFrame) -> Table:
    stage = ["stage"] if "stage" in rows else []
    numbers = (Column(name, justify="right") for name in ("layer", "FFN logits"))
    table = Table(*numbers, Column("top tokens", overflow="fold"), *stage, box=box.SIMPLE_HEAD)
    for row in rows.to_dict("records"):
        label = row["stage"] if stage and pd.notna(row["stage"]) else ""
        tokens = _text("  ".join(token.replace(" ", "·") for token in row["tokens"]))
        cells = str(row["layer"]), f"{row['contribution']:+.2f}", tokens, *[label] * len(stage)
        table.add_row(*cells, style=STYLES.get(label))
    return table


def _decoder_table(rows: pd.DataFrame) -> Table:
    table = Table(
        Column("layer", justify="right"), Column("output", overflow="fold"), box=box.SIMPLE_HEAD
    )
    for row in rows.itertuples():
        table.add_row(str(row.layer), _text(row.output).append(" […]" * row.truncated, "dim"))
    return table


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a control code."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)
