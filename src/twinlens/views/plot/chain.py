"""The chain as a graph: sources on the left feed the units on their right."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from twinlens.errors import warn
from twinlens.views import wording
from twinlens.views.panels import one_legend, titled_figure
from twinlens.views.plot.grid import cut, strips
from twinlens.views.theme import drawable

BOX_WIDTH, COLUMN_WIDTH, BOX_HEIGHT, ROW_HEIGHT = 2.3, 3.05, 0.33, 0.39  # inches
TEXT_LENGTH = 37
LARGEST = {1: 8}  # sources drawn for each layer at that step
LARGEST_DEEPER = 3
FILLS = {"unit": "#cfe3f1", "head": "#f9e6c3", "embedding": "#c9eadf"}
KINDS = {
    "unit": "FFN unit, and what it reads",
    "head": "attention head, and the token it attends to",
}
REST = "0.93"
RAISES, LOWERS = "0.45", "#d55e00"


@dataclass
class Node:
    step: int
    name: str
    text: str = ""
    kind: str = ""
    share: float = 1
    layer: float | None = None  # its own, if it is a unit
    feeds: list["Node"] = field(default_factory=list)
    y: float = 0


def draw_chain(rows: pd.DataFrame, title: str, most_items: int) -> Figure:
    """A graph for each of the first items."""
    chains = [own for _, own in rows.groupby(["item", "variant"], sort=False)]
    if len(chains) > most_items:
        warn(f"The figure has the first {most_items} of {len(chains)} chains. Pick rows by `item`.")
    chains = chains[:most_items]
    graphs = [graph(own) for own in chains]
    heights = [0.5 + ROW_HEIGHT * (1 + max(node.y for node in nodes)) for nodes in graphs]
    steps = max(node.step for nodes in graphs for node in nodes)
    figure = titled_figure(title, COLUMN_WIDTH * steps + BOX_WIDTH + 0.3, sum(heights) + 1)
    for strip, own, nodes in zip(strips(figure, heights), chains, graphs, strict=True):
        name = ": ".join(filter(None, [own["variant"].iloc[0], wording.heading(own.iloc[0])]))
        strip.suptitle(drawable(name), size="medium", wrap=True)
        _draw_graph(strip.subplots(), nodes, steps)
    one_legend(figure)
    return figure


def graph(rows: pd.DataFrame) -> list[Node]:
    """The largest sources of each layer's input, and one node for the rest, so shares still sum."""
    first = rows[rows["step"] == rows["step"].min()]
    target = wording.explained(first.iloc[0])
    previous = [
        Node(0, f"layer {layer}, critical units", f"raise {target}", "unit", layer=layer)
        for layer in first["layer"].unique()
    ]
    columns = [previous]
    for step, (_, edges) in enumerate(rows.groupby("step"), 1):
        column: list[Node] = []
        for layer in dict.fromkeys(node.layer for node in previous if node.layer is not None):
            fed = [node for node in previous if node.layer == layer]
            column += _sources(edges[edges["layer"] == layer], step, fed)
        columns.append(previous := column)
    tallest = max(map(len, columns))
    for column in columns:
        for place, node in enumerate(column):
            node.y = (place + 0.5) * tallest / len(column) - 0.5
    return [node for column in columns for node in column]


def _sources(edges: pd.DataFrame, step: int, fed: list[Node]) -> list[Node]:
    named = edges[edges["source"].notna() | (edges["kind"] == "embedding")]
    largest = named["share"].abs().nlargest(LARGEST.get(step, LARGEST_DEEPER)).index
    nodes = []
    for row in edges.loc[largest].sort_values("share", ascending=False).itertuples():
        text = wording.tokens(wording.as_list(row.tokens))
        layer = row.source_layer if row.kind == "unit" else None
        nodes.append(Node(step, wording.chain_source(row), text, row.kind, row.share, layer, fed))
    if len(rest := edges.drop(largest)):
        nodes.append(Node(step, "everything else", share=rest["share"].sum(), feeds=fed))
    return nodes


def _draw_graph(axes: Axes, nodes: list[Node], steps: int) -> None:
    def left(node: Node) -> float:
        return COLUMN_WIDTH * (steps - node.step)

    # Shares that cancel can each be far above 1.
    widest = max(1, *(abs(node.share) for node in nodes))
    for node in nodes:
        _draw_box(axes, node, left(node))
        for fed in node.feeds:
            start, end = (left(node) + BOX_WIDTH, node.y), (left(fed), fed.y)
            _draw_edge(axes, start, end, node.share / widest)
    for kind in dict.fromkeys(node.kind for node in nodes if node.kind in FILLS):
        axes.fill_between([], [], color=FILLS[kind], label=KINDS.get(kind, kind))
    axes.plot([], [], color=RAISES, label="share of the input that drives the units")
    if any(node.share < 0 for node in nodes):
        axes.plot([], [], color=LOWERS, linestyle="--", label="share that holds them back")
    axes.set_xlim(-0.05, COLUMN_WIDTH * steps + BOX_WIDTH + 0.05)
    axes.set_ylim(max(node.y for node in nodes) + 0.6, -0.6)
    axes.set_axis_off()


def _draw_box(axes: Axes, node: Node, x: float) -> None:
    height = BOX_HEIGHT / ROW_HEIGHT
    fill = FILLS.get(node.kind, REST)
    corner = x, node.y - height / 2
    axes.add_patch(FancyBboxPatch(corner, BOX_WIDTH, height, "square,pad=0", fc=fill, lw=0))
    style: dict[str, Any] = {"size": 8, "va": "center"}
    first_line = node.y - 0.19 if node.text else node.y
    axes.text(x + 0.05, first_line, drawable(node.name), color="0.3", **style)
    axes.text(x + 0.05, node.y + 0.2, cut(node.text, TEXT_LENGTH), color="black", **style)
    if node.feeds:
        share = f"{node.share:.0%}"
        axes.text(x + BOX_WIDTH - 0.05, first_line, share, ha="right", weight="bold", **style)


def _draw_edge(
    axes: Axes, start: tuple[float, float], end: tuple[float, float], share: float
) -> None:
    middle = (start[0] + end[0]) / 2
    points = [start, (middle, start[1]), (middle, end[1]), end]
    curve = Path(points, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
    ink, dashes = (RAISES, "-") if share >= 0 else (LOWERS, "--")
    width = 0.4 + 9 * abs(share)
    axes.add_patch(PathPatch(curve, fill=False, ec=ink, ls=dashes, lw=width, alpha=0.7, zorder=0))
