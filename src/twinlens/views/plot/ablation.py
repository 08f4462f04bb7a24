"""What zeroing units did to the target, beside what zeroing as many random units did."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from twinlens.tables.kinds import has
from twinlens.views import wording
from twinlens.views.panels import one_legend, titled_figure
from twinlens.views.theme import drawable

ROWS_IN_FULL = 12
CHOSEN, RANDOM, BEFORE = "chosen units zeroed", "as many random units zeroed", "before"
SHADES = {CHOSEN: "C3", RANDOM: "C0", BEFORE: "0.6"}


def draw_ablation(rows: pd.DataFrame, title: str) -> Figure:
    """Bars for each item, or the mean changes when there are many."""
    if len(rows) > ROWS_IN_FULL:
        return _draw_means(rows, f"{title}, {rows['item'].nunique():,} items")
    figure = titled_figure(title, 8.4, 1.4 + 0.75 * len(rows))
    probability, logit = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for shift, name, prefix in ((0, CHOSEN, ""), (0.27, RANDOM, "random_")):
        if has(rows, f"{prefix}logit_after"):
            change = rows[f"{prefix}logit_after"] - rows["logit_before"]
            _bars(logit, change, shift, name, [f"{value:+.2f}" for value in change])
            after = _outcomes(rows, f"{prefix}rank_after", f"{prefix}prediction_token")
            _bars(probability, rows[f"{prefix}probability_after"], shift, name, after)
    _bars(probability, rows["probability_before"], -0.27, BEFORE, _outcomes(rows, "rank_before"))

    probability.set_xlim(0, 1.9 * probability.get_xlim()[1])  # with room for the words
    probability.set_xticks([tick for tick in probability.get_xticks()[:-1] if tick <= 1])
    probability.set(xlabel="target's probability", ylim=(len(rows) - 0.5, -0.5))
    probability.set_yticks(range(len(rows)), [_name(row) for _, row in rows.iterrows()])
    logit.set_xlabel("change in the target's logit")
    logit.use_sticky_edges = False
    logit.margins(x=0.3)
    one_legend(figure)
    return figure


def _bars(axes: Axes, values: pd.Series, shift: float, name: str, texts: list[str]) -> None:
    bars = axes.barh(np.arange(len(values)) + shift, values, 0.26, color=SHADES[name], label=name)
    axes.bar_label(bars, map(drawable, texts), padding=3, size=8)  # type: ignore[arg-type]
    axes.axvline(0, color="0.3", linewidth=0.7)
    axes.grid(axis="y", visible=False)


def _outcomes(rows: pd.DataFrame, rank: str, prediction: str = "") -> list[str]:
    outcomes = []
    for row in rows.to_dict("records"):
        parts = [f"rank {row[rank]:,.0f}"] if pd.notna(row.get(rank)) else []
        if isinstance(row.get(prediction), str):
            parts.append(f"predicts {wording.token(row[prediction])}")
        outcomes.append(", ".join(parts))
    return outcomes


def _name(row: pd.Series) -> str:
    units = f", {row['units_ablated']:,} units" if "units_ablated" in row else ""
    lines = [wording.ending(row["input"], 40), f"→ {wording.explained(row)}{units}", row["variant"]]
    return "\n".join(drawable(line) for line in lines if line)


def _draw_means(rows: pd.DataFrame, title: str) -> Figure:
    names = rows["variant"].map(drawable)
    figure = titled_figure(title, 7.2, 1.7 + 0.8 * names.nunique())
    panels = figure.subplots(1, 2, sharey=True)
    for axes, measure in zip(panels, ("probability", "logit"), strict=True):
        after = {CHOSEN: f"{measure}_after", RANDOM: f"random_{measure}_after"}
        changes = pd.DataFrame(
            {
                name: rows[own] - rows[f"{measure}_before"]
                for name, own in after.items()
                if own in rows
            }
        )
        changes = changes.assign(name=names).melt("name", var_name="units", value_name="change")
        sns.barplot(changes, x="change", y="name", hue="units", palette=SHADES, seed=0, ax=axes)
        axes.axvline(0, color="0.3", linewidth=0.7)
        axes.set(
            xlabel=f"change in the target's {measure}\n(mean, with its 95% interval)", ylabel=""
        )
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    for axes in panels:
        axes.legend().remove()
    return figure
