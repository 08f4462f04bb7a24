"""The FFN Lens and the logit lens on single items: each layer's tokens, beside its numbers."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from twinlens.tables.kinds import has
from twinlens.views import wording
from twinlens.views.colours import GREEN, STAGE_COLOURS
from twinlens.views.panels import one_legend, titled_figure
from twinlens.views.plot.grid import LINE_HEIGHT, strips, text_grid
from twinlens.views.plot.positions import draw_positions
from twinlens.views.theme import drawable, tint

MOST_TOKENS = {1: 10, 2: 4}  # by the number of tables side by side
FEWEST_TOKENS = 3
TOKEN_LENGTH = 13
TOKEN_WIDTH, BARS_WIDTH = 1.05, 1.6  # inches
PLAIN = (0.95, 0.95, 0.95)
WRITERS = {
    "contribution": ("FFN", "C4"),
    "attention_contribution": ("attention", "0.65"),
    "cross_attention_contribution": ("cross-attention", "C9"),
}


def draw_tokens(rows: pd.DataFrame, title: str) -> Figure:
    """A strip for each item, in which joined tables stand side by side."""
    if has(rows, "position") and rows.groupby(["item", "variant"])["position"].nunique().max() > 1:
        return draw_positions(rows, title)
    items = [own for _, own in rows.sort_values("layer", kind="stable").groupby("item")]
    heights = [1.1 + LINE_HEIGHT * own["layer"].nunique() for own in items]
    width = max(sum(_widths(own)) for own in items)
    figure = titled_figure(title, width + 0.7, sum(heights) + 0.9)
    scale = ScalarMappable(Normalize(0, 1), sns.light_palette("#5ba3d0", as_cmap=True))
    for strip, own in zip(strips(figure, heights), items, strict=True):
        _draw_item(strip, own, scale)
    one_legend(figure)
    return figure


def _widths(rows: pd.DataFrame) -> list[float]:
    """For each table, its tokens and its bars. A table on its own has room for centred bars too."""
    widths = []
    for _, own in rows.groupby("variant", sort=False):
        widths += [TOKEN_WIDTH * (_token_count(own, rows) + has(own, "experts")), BARS_WIDTH]
    return [*widths, BARS_WIDTH] if len(widths) == 2 and _is_shifted(rows) else widths


def _draw_item(strip: SubFigure, rows: pd.DataFrame, scale: ScalarMappable) -> None:
    strip.suptitle(drawable(wording.heading(rows.iloc[0])), size="medium", wrap=True)
    widths = _widths(rows)
    panels = iter(strip.subplots(1, len(widths), width_ratios=widths, sharey=True))
    layers = pd.Index(rows["layer"].unique(), name="layer")
    for variant, own in rows.groupby("variant", sort=False):
        own = own.set_index("layer").reindex(layers)
        grid = next(panels)
        _draw_grid(grid, own, _token_count(own, rows), scale)
        grid.set_title(drawable(_name(own, str(variant))))
        draw_bars = _draw_probability if has(own, "probability") else _draw_contributions
        draw_bars(next(panels), own)
        if len(widths) == 3:
            centred = next(panels)
            _bars(
                centred, own["centred_contribution"], label="FFN", color=WRITERS["contribution"][1]
            )
            centred.set_xlabel("centred logits")
    strip.axes[0].set_yticks(range(len(layers)), map(str, layers))
    strip.axes[0].set_ylabel("layer")
    if has(rows, "scores") and not has(rows, "stage"):
        bar = strip.colorbar(scale, ax=strip.axes, fraction=0.02, pad=0.02, aspect=25)
        bar.set_label("score, of the layer's best", size="small")
        bar.ax.yaxis.set_major_formatter(PercentFormatter(1))


def _name(rows: pd.DataFrame, variant: str) -> str:
    if not has(rows, "token"):
        return variant
    at = f"at {wording.token(rows['token'].dropna().iloc[0])}"
    return f"{variant}, {at}" if variant else at


def _draw_grid(axes: Axes, rows: pd.DataFrame, count: int, scale: ScalarMappable) -> None:
    texts = [[wording.token(t) for t in wording.as_list(own)[:count]] for own in rows["tokens"]]
    colours = np.full((len(rows), count, 3), PLAIN)
    if has(rows, "stage"):
        for stage, place in STAGE_COLOURS.items():
            if (is_stage := (rows["stage"] == stage).fillna(False).to_numpy(bool)).any():
                colours[is_stage] = tint(place)
                axes.fill_between([], [], color=tint(place), label=stage)
    elif has(rows, "scores"):
        for line, cell in enumerate(rows["scores"]):
            scores = np.array(wording.as_list(cell)[:count], dtype=float)
            if len(scores) and scores.max() > 0:
                colours[line, : len(scores)] = scale.to_rgba(scores / scores.max())[:, :3]
    elif has(rows, "rank"):
        for line, rank in enumerate(rows["rank"]):
            if pd.notna(rank) and rank <= count:
                colours[line, int(rank) - 1] = tint(GREEN)
        axes.fill_between([], [], color=tint(GREEN), label="the target")
    text_grid(axes, texts, colours, TOKEN_LENGTH)
    axes.set_xticks([])
    if has(rows, "experts"):
        for line, names in enumerate(rows["experts"].fillna("")):
            axes.text(count - 0.4, line, names, size=7, va="center", in_layout=False)
        axes.set_xlim(right=count + 0.5)
        axes.set_xticks([count - 0.4], ["experts"], size=8, ha="left")
    axes.set_xlabel("top tokens, best first (· is a space)")


def _draw_contributions(axes: Axes, rows: pd.DataFrame) -> None:
    drawn = [column for column in WRITERS if has(rows, column)]
    thickness = 0.8 / max(1, len(drawn))
    for place, column in enumerate(drawn):
        label, shade = WRITERS[column]
        shift = thickness * (place - (len(drawn) - 1) / 2)
        _bars(axes, rows[column], shift, thickness, label=label, color=shade)
    axes.set_xlabel("logits added")


def _draw_probability(axes: Axes, rows: pd.DataFrame) -> None:
    _bars(axes, rows["probability"], color="C2")
    axes.set_xlabel("target's probability")
    axes.set_xlim(0, 1.9 * max(rows["probability"].max(), 1e-3))  # with room for the ranks
    axes.set_xticks([tick for tick in axes.get_xticks()[:-1] if tick <= 1])
    if has(rows, "rank"):
        ranks = [f"rank {rank:,.0f}" if pd.notna(rank) else "" for rank in rows["rank"]]
        axes.bar_label(axes.containers[0], ranks, padding=2, size=7, color="0.3")  # type: ignore[arg-type]


def _bars(
    axes: Axes, values: pd.Series, shift: float = 0, thickness: float = 0.8, **style: Any
) -> None:
    heights = np.arange(len(values)) + shift
    axes.barh(heights, values.astype(float), thickness, linewidth=0, **style)
    axes.axvline(0, color="0.3", linewidth=0.7)
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)


def _token_count(own: pd.DataFrame, beside: pd.DataFrame) -> int:
    longest = max(len(wording.as_list(cell)) for cell in own["tokens"])
    return min(MOST_TOKENS.get(beside["variant"].nunique(), FEWEST_TOKENS), max(1, longest))


def _is_shifted(rows: pd.DataFrame) -> bool:
    """Whether taking out the shift that all logits share tells another story."""
    if not has(rows, "centred_contribution"):
        return False
    shift = rows["contribution"] - rows["centred_contribution"]
    return shift.abs().sum() > 0.25 * rows["centred_contribution"].abs().sum()
