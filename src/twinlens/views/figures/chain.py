"""The chain as one graph by layer and position, from the prompt's words up to the answer."""

from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from twinlens.views import wording
from twinlens.views.figures import shared
from twinlens.views.theme import bare

FIRST_SOURCES, LATER_SOURCES, MOST_NODES = 6, 2, 18
BOX_WIDTH, WORD_WIDTH, ROW_HEIGHT = 1.9, 0.5, 0.42  # inches
MOST_WORDS, TEXT_LENGTH = 14, 28
LOOKS = {  # fill, outline, and the legend's words
    "unit": ("#dcebf7", "#2b7bba", "FFN units, and what they read"),
    "head": ("#fdeed3", "#d99114", "heads, over the token that they attend to"),
    "embedding": ("#d5efe5", "#029e73", ""),
}
NOTE = (
    "The largest sources only. A line is as wide as its part of what drives the top units. "
    "These are direct links, to first order. · is a space."
)


class Node(NamedTuple):
    """A word, or one layer's named units or heads at one position."""

    kind: str
    layer: int
    position: int

    @property
    def depth(self) -> float:
        return self.layer + 0.5 * (self.kind == "unit")


def draw(rows: pd.DataFrame, title: str) -> Figure:
    """A graph for each of the first items."""

    def size(own: pd.DataFrame) -> tuple[float, float]:
        x, y = _layout(own, strongest(edges_of(own)))
        return max(x.values()) + BOX_WIDTH, max(y.values()) + 1.2

    return shared.strips(rows, ["item", "variant"], _graph, size, title, NOTE)


def edges_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The named sources, `start` to `end`, each with its `flow`: its part of the chain's start."""
    last = int(rows["source_position"].max())
    named = rows[rows["source"].notna() | (rows["kind"] == "embedding")]
    named = named.fillna({"source_layer": -1, "source_position": last})
    starts = [Node(r.kind, int(r.source_layer), int(r.source_position)) for r in named.itertuples()]
    edges = named.assign(start=starts, end=[Node("unit", layer, last) for layer in named["layer"]])
    reached: dict[Node, float] = dict.fromkeys(edges.loc[edges["step"] == 1, "end"], 1.0)
    flows = []
    for edge in edges.itertuples():
        flows.append(edge.share * reached.get(edge.end, 0))
        reached[edge.start] = reached.get(edge.start, 0) + flows[-1]
    return edges.assign(flow=flows)


def strongest(edges: pd.DataFrame) -> pd.DataFrame:
    """A part that is small enough to read, grown from the top along the largest flows.

    A flow counts by its size, so a source that holds the units back is drawn like any other.
    """
    sizes = edges.groupby(["start", "end"])["flow"].sum().abs().sort_values(ascending=False)
    top = set(edges.loc[edges["step"] == edges["step"].min(), "end"])
    nodes, kept = set(top), []
    while True:
        ends = [end for _, end in kept]
        limits = {node: FIRST_SOURCES if node in top else LATER_SOURCES for node in nodes}
        if len(nodes) >= MOST_NODES:  # only lead each loose end on towards the words
            limits = dict.fromkeys(nodes, 1)
        wanted = (
            p for p in sizes.index if p not in kept and ends.count(p[1]) < limits.get(p[1], 0)
        )
        if not (pair := next(wanted, None)):
            return edges[[own in kept for own in zip(edges["start"], edges["end"], strict=True)]]
        kept.append(pair)
        nodes.add(pair[0])


def _words(rows: pd.DataFrame) -> dict[int, str]:
    """The prompt's tokens by position, as far as the table names them."""
    read = rows[rows["kind"].isin(["head", "embedding"])].dropna(subset="source_position")
    return {int(row.source_position): "".join(row.tokens) for row in read.itertuples()}


def _layout(rows: pd.DataFrame, edges: pd.DataFrame) -> tuple[dict[int, float], dict[float, float]]:
    """In inches, the middle of each position's column and of each depth's row."""
    nodes = {*edges["start"], *edges["end"]}
    wide = {node.position for node in nodes if node.kind != "embedding"}
    positions = {node.position for node in nodes}
    if len(words := _words(rows)) <= MOST_WORDS:
        positions |= set(words)
    widths = pd.Series({at: BOX_WIDTH if at in wide else WORD_WIDTH for at in sorted(positions)})
    depths = sorted({-1, *(node.depth for node in nodes)})
    heights = {depth: ROW_HEIGHT * place for place, depth in enumerate(depths)}
    return (widths.cumsum() - widths / 2).to_dict(), heights


def _graph(strip: SubFigure, rows: pd.DataFrame) -> None:
    axes, edges = strip.subplots(), strongest(edges_of(rows))
    x, y = _layout(rows, edges)
    places = {node: (x[node.position], y[node.depth]) for node in (*edges["start"], *edges["end"])}
    flows = edges.groupby(["start", "end"])["flow"].sum()
    for (start, end), flow in flows.items():
        _link(axes, places[start], places[end], flow / flows.abs().max())
    for node, place in places.items():
        if node.kind != "embedding":
            _box(axes, place, _name(node, edges), *LOOKS[node.kind][:2])
    words = _words(rows)
    for position, middle in x.items():
        fill, line, _ = (
            LOOKS["embedding"]
            if any(n.position == position for n in places)
            else ("white", "white", "")
        )
        axes.vlines(middle, 0, max(y.values()), color="0.93", linewidth=0.8, zorder=0)
        _box(axes, (middle, 0), wording.token(words.get(position, "?")), fill, line, size=9)

    top = max(places, key=lambda node: node.depth)
    answer = places[top][0], places[top][1] + 1.3 * ROW_HEIGHT
    _link(axes, places[top], answer, 1)
    _box(axes, answer, wording.only_target(rows) or "answer", "0.2", "0.2", size=11, color="white")
    for fill, line, label in LOOKS.values():
        axes.fill_between([], [], facecolor=fill, edgecolor=line, label=label)
    if (flows < 0).any():
        axes.plot([], [], color=shared.LOWERS, linestyle="--", label="holds them back")
    layers = {height: f"{depth:.1f}"[:-2] for depth, height in y.items() if depth >= 0}
    axes.set_yticks(list(layers), list(layers.values()))
    axes.set(xlim=(0, max(x.values()) + BOX_WIDTH / 2), ylim=(-0.25, answer[1] + 0.25))
    axes.set(xticks=[], ylabel="layer")
    bare(axes)


def _name(node: Node, edges: pd.DataFrame) -> str:
    """A node's largest members, and for units what the largest of them reads."""
    own = edges[edges["start"] == node].sort_values("flow", key=abs, ascending=False)
    if own.empty:
        return "critical units"
    members = [f"{index:.0f}" for index in own["source"].unique()[:2]]
    plural = "s" * (len(members) > 1)
    if node.kind == "head":
        return f"head{plural} " + ", ".join(f"{node.layer}.{index}" for index in members)
    return f"unit{plural} {', '.join(members)}\n{wording.tokens(own['tokens'].iloc[0][:3])}"


def _box(
    axes: Axes, at: tuple[float, float], text: str, fill: str, line: str, **style: Any
) -> None:
    shown = "\n".join(shared.cut(part, TEXT_LENGTH) for part in text.split("\n"))
    box = {"boxstyle": "round,pad=0.3", "fc": fill, "ec": line, "lw": 0.7}
    style = {"size": 7.5, "color": "0.1", "in_layout": False} | style
    axes.text(*at, shown, ha="center", va="center", bbox=box, **style)


def _link(axes: Axes, start: tuple[float, float], end: tuple[float, float], flow: float) -> None:
    """An S between columns. Within one it bows out, past the boxes in between."""
    (x0, y0), (x1, y1) = start, end
    bow = min(1.25, 0.75 + 0.15 * (y1 - y0)) if x0 == x1 and y1 - y0 > 1.5 * ROW_HEIGHT else 0
    rise = (y1 - y0) * (0.1 if bow else 0.6)
    points = [start, (x0 + bow, y0 + rise), (x1 + bow, y1 - rise), end]
    curve = Path(points, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
    ink, dashes = ("#51708c", "-") if flow >= 0 else (shared.LOWERS, "--")
    style = {"ec": ink, "ls": dashes, "lw": 0.6 + 5 * abs(flow), "alpha": 0.35 + 0.4 * abs(flow)}
    axes.add_patch(PathPatch(curve, fill=False, zorder=1, clip_on=False, **style))
