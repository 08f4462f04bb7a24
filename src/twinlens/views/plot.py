"""A figure for any table of ours."""

from importlib import import_module

import pandas as pd
from matplotlib.figure import Figure

from twinlens.tables.kinds import kind_of
from twinlens.views.rows import Tables, prepared, title_of
from twinlens.views.theme import theme


def plot(table: Tables) -> Figure:
    """Draw a table that any call returned. Save the figure with its `savefig`.

    Up to six items are drawn in full, and more as means. Several tables stand side by side: give
    a list, a dict by name, or one joined table.
    """
    rows = prepared(table)
    return draw(rows, title_of(rows))


def draw(rows: pd.DataFrame, title: str) -> Figure:
    """The figure for rows that are already `prepared`."""
    with theme():
        return import_module(f"twinlens.views.figures.{kind_of(rows).figure}").draw(rows, title)
