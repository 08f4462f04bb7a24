"""The chain as one graph by layer and position, from the prompt's words up to the answer."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from twinlens.views import wording
from twinlens.views.figures import shared
from twinlens.views.graph import Node, edges_of, members, words_of
from twinlens.views.theme import bare

FIRST_SOURCES, LATER_SOURCES, MOST_NODES = 6, 2, 16
WIDTHS, ROW_HEIGHT = {"unit": 2.0, "head": 0.95, "embedding": 0.45}, 0.42  # inches
MOST_WORDS, TEXT_LENGTH = 14, 28
LOOKS = {  # fill, outline, and the legend's words
    "unit": ("#dcebf7", "#2b7bba", "FFN units, and what they read"),
    "head": ("#fdeed3", "#d99114", "heads, over the token that they attend to"),
    "embedding": ("#d5efe5", "#029e73", ""),
}
NOTE = "The largest links, each as wide as the logits that it carries to first order. · is a space."

Links = dict[tuple[Node, Node], float]


def draw(rows: pd.DataFrame, title: str) -> Figure:
    """A graph for each of the first items."""

    def size(own: pd.DataFrame) -> tuple[float, float]:
        x, y = _layout(own, strongest(edges_of(own)))
        return max(x.values()) + WIDTHS["unit"], max(y.values()) + 1.2

    return shared.strips(rows, ["item", "variant", "answer_token"], _graph, size, title, NOTE)


def strongest(edges: pd.DataFrame) -> Links:
    """A part that is small enough to read, grown from the top along the largest links.

    A link counts by its size, so a source that holds its reader back is drawn like any other.
    """
    top = set(edges.loc[edges["step"] == edges["step"].min(), "end"])
    # A head is drawn over the token that it attends to, so it is led on by what it moves.
    moving = edges[edges["into"].isin(["answer", "units", "value"])]
    resting = {node for node in moving["start"] if node.kind == "head" and node.position == 0}
    moving = moving[~moving["start"].isin(resting) | moving["end"].isin(top)]
    values = moving.groupby(["start", "end"])["value"].sum().sort_values(key=abs, ascending=False)
    readers = set(moving["end"])
    kept: Links = {}
    nodes = set(top)
    while True:
        ends = [end for _, end in kept]
        limits = {node: FIRST_SOURCES if node in top else LATER_SOURCES for node in nodes}
        if len(nodes) >= MOST_NODES:  # only lead each loose end on towards the words
            limits = dict.fromkeys(nodes, 1)
        wanted = (
            (start, end)
            for start, end in values.index
            if (start, end) not in kept and ends.count(end) < limits.get(end, 0)
            if start in readers or start.kind == "embedding" or len(nodes) < MOST_NODES
        )
        if not (pair := next(wanted, None)):
            return kept
        kept[pair] = values[pair]
        nodes.add(pair[0])


def _layout(rows: pd.DataFrame, links: Links) -> tuple[dict[int, float], dict[float, float]]:
    """In inches, the middle of each position's column and of each depth's row."""
    nodes = {node for pair in links for node in pair}
    words = words_of(rows)
    columns = dict.fromkeys(words if len(words) <= MOST_WORDS else (), WIDTHS["embedding"])
    for node in nodes:
        width = WIDTHS.get(node.kind, WIDTHS["head"])
        columns[node.position] = max(width, columns.get(node.position, 0))
    widths = pd.Series(columns).sort_index()
    depths = sorted({-1, *(node.depth for node in nodes)})
    heights = {depth: ROW_HEIGHT * place for place, depth in enumerate(depths)}
    return (widths.cumsum() - widths / 2).to_dict(), heights


def _graph(strip: SubFigure, rows: pd.DataFrame) -> None:
    axes, edges = strip.subplots(), edges_of(rows)
    links = strongest(edges)
    x, y = _layout(rows, links)
    places = {node: (x[node.position], y[node.depth]) for pair in links for node in pair}
    for (start, end), value in links.items():
        _link(axes, places[start], places[end], value / max(map(abs, links.values())))
    for node, place in places.items():
        if node.kind == "head" and all(end != node for _, end in links):
            axes.vlines(place[0], 0, place[1], color=LOOKS["head"][1], linestyle=":", zorder=1)
        if node.kind in ("unit", "head"):
            _components(axes, place, members(node, edges), *LOOKS[node.kind][:2])

    words, used = words_of(rows), {node.position for node in places}
    for position, middle in x.items():
        fill, line = LOOKS["embedding"][:2] if position in used else ("white", "white")
        axes.vlines(middle, 0, max(y.values()), color="0.93", linewidth=0.8, zorder=0)
        _box(axes, (middle, 0), wording.token(words.get(position, "?")), fill, line, size=9)
    top = max(places, key=lambda node: node.depth)
    answer = places[top][0], places[top][1] + (0.3 if top.kind == "answer" else 1.3) * ROW_HEIGHT
    _link(axes, places[top], answer, 1)
    _box(axes, answer, wording.only_target(rows) or "answer", "0.2", "0.2", size=11, color="white")

    for fill, line, label in LOOKS.values():
        axes.fill_between([], [], facecolor=fill, edgecolor=line, label=label)
    if min(links.values()) < 0:
        axes.plot([], [], color=shared.LOWERS, linestyle="--", label="holds them back")
    inner = {node for node in places if node.kind in ("unit", "head")}
    layers = {y[node.depth]: str(node.layer) for node in inner}
    axes.set_yticks(list(layers), list(layers.values()))
    axes.set(xlim=(0, max(x.values()) + 0.6 * WIDTHS["unit"]), ylim=(-0.25, answer[1] + 0.25))
    axes.set(xticks=[], ylabel="layer")
    bare(axes)


def _components(
    axes: Axes, at: tuple[float, float], rows: pd.DataFrame, fill: str, line: str
) -> None:
    """A node's largest member, and for units what it reads. In an SVG it links to its name."""
    if rows.empty:
        _box(axes, at, "critical units", fill, line)
        return
    first = rows.iloc[0].to_dict()
    text = wording.component(first) + f" (+{len(rows) - 1})" * (len(rows) > 1)
    reads = f"\n{wording.tokens(first['tokens'][:3])}" * (first["kind"] == "unit")
    _box(axes, at, text + reads, fill, line, url=f"#{wording.component(first)}")


def _box(
    axes: Axes, at: tuple[float, float], text: str, fill: str, line: str, **style: Any
) -> None:
    shown = "\n".join(shared.cut(part, TEXT_LENGTH) for part in text.split("\n"))
    box = {"boxstyle": "round,pad=0.3", "fc": fill, "ec": line, "lw": 0.7}
    style = {"size": 7.5, "color": "0.1", "in_layout": False, **style}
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
