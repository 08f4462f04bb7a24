"""A figure for any lens's table."""

import pandas as pd
from matplotlib.figure import Figure

from twinlens.tables.kinds import kind_of, variants
from twinlens.views.plot.ablation import draw_ablation
from twinlens.views.plot.chain import draw_chain
from twinlens.views.plot.curves import draw_means, draw_scores
from twinlens.views.plot.outputs import draw_outputs
from twinlens.views.plot.tokens import draw_tokens
from twinlens.views.rows import Tables, prepared, title_of
from twinlens.views.theme import theme

ITEMS_IN_FULL = 3


def plot(table: Tables) -> Figure:
    """Draw what any lens, `ablate`, `ffn_chain` or `score` returned.

    Up to three items are drawn in full, and more as means by layer. Several tables stand side by
    side: give a list, a dict by name, or one table joined with a `model`, `reading` or `lens`
    column. Save the figure with its `savefig`.
    """
    return draw(prepared(table), title_of(table))


def draw(rows: pd.DataFrame, title: str) -> Figure:
    """The figure for a table that is already `prepared`."""
    kind = kind_of(rows).name
    rows = rows.assign(variant=variants(rows))
    with theme():
        if kind == "score":
            return draw_scores(rows, title)
        if kind == "ablate":
            return draw_ablation(rows, title)
        if kind == "ffn_chain":
            return draw_chain(rows, title, ITEMS_IN_FULL)
        if rows["item"].nunique() > ITEMS_IN_FULL:
            return draw_means(rows, title)
        return draw_outputs(rows, title) if kind == "decoder_lens" else draw_tokens(rows, title)
