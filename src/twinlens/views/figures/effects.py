"""The words, heads and units with the largest effects."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from twinlens.tables.kinds import has
from twinlens.views import wording
from twinlens.views.figures import shared
from twinlens.views.theme import drawable

MOST_BARS, LABEL_LENGTH = 12, 52
WIDTHS = {"word": 2.0, "head": 3.0, "unit": 5.5}  # inches
EFFECTS = {"effect": "total effect", "direct": "direct effect"}


def draw(rows: pd.DataFrame, title: str) -> Figure:
    """A strip for each item, with a panel for each kind of component."""
    rows = rows.assign(kind=rows.get("kind", "unit"))
    rows["group"] = rows["kind"].str.removeprefix("cross_")
    if "item" not in rows:
        rows = rows.assign(item=0, input="")

    def size(own: pd.DataFrame) -> tuple[float, float]:
        return sum(map(WIDTHS.__getitem__, own["group"].unique())), 1.2 + 0.23 * MOST_BARS

    return shared.strips(rows, ["item", "variant"], _strip, size, title)


def _strip(strip: SubFigure, rows: pd.DataFrame) -> None:
    groups = [group for group in WIDTHS if (rows["group"] == group).any()]
    for axes, group in zip(strip.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        own = rows[rows["group"] == group]
        largest = own.loc[own["effect"].abs().nlargest(MOST_BARS).index]
        _bars(axes, largest.sort_index() if group == "word" else largest)
        audit = textwrap.fill(wording.audit(own), 28)
        axes.set_title(f"{group}s\n{audit}".strip(), size=shared.FONT_SIZE + 0.5)
        axes.set_xlabel("nats" if has(rows, "direct") else "mean over the prompts")


def _bars(axes: Axes, rows: pd.DataFrame) -> None:
    values = {name: rows[column] for column, name in EFFECTS.items() if has(rows, column)}
    shared.bars(axes, values if len(values) > 1 else {"": rows["effect"]}, [shared.RAISES, "0.7"])
    lines = pd.RangeIndex(len(rows)) - 0.2 * (len(values) - 1)
    if has(rows, "measured"):
        style = {"color": "black", "ms": 3.5, "label": "measured by patching"}
        axes.plot(rows["measured"].astype(float), lines, "D", **style)  # type: ignore[arg-type]
    if has(rows, "low"):
        axes.hlines(lines, rows["low"], rows["high"], color="black", label="95% interval")
    axes.set_yticks(range(len(rows)), map(_label, rows.to_dict("records")), size=shared.FONT_SIZE)
    axes.set_ylim(MOST_BARS - 0.5, -0.5)
    for label, row in zip(axes.get_yticklabels(), rows.to_dict("records"), strict=True):
        label.set_url(None if row["kind"] == "word" else f"#{wording.component(row)}")


def _label(row: dict) -> str:
    if row["kind"] == "word":
        return shared.cut(str(row["token"]), LABEL_LENGTH // 3)
    at = f" at {wording.token(row['token'])}" if pd.notna(row.get("token")) else ""
    reads = f": {wording.tokens(row['tokens'][:3])}" if row.get("tokens") else ""
    return shared.cut(drawable(wording.component(row) + at + reads), LABEL_LENGTH)
