"""A chain as a graph, and that graph in the JSON that Neuronpedia and circuit-tracer read."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from twinlens.errors import TwinlensError
from twinlens.files import atomic
from twinlens.tables.kinds import has, kind_of
from twinlens.views import wording
from twinlens.views.rows import prepared

FEATURE_TYPES = {"embedding": "embedding", "answer": "logit"}


class Node(NamedTuple):
    """A word, the answer, one layer's units at a token, or its heads that attend to one."""

    kind: str
    layer: int
    position: int

    @property
    def depth(self) -> float:
        return self.layer + 0.5 * (self.kind == "unit")


def edges_of(rows: pd.DataFrame) -> pd.DataFrame:
    """One chain's named sources, each from its `start` node to the `end` that reads it."""
    if not has(rows, "into"):  # it stayed at the last token, and went through no head
        rows = rows.assign(into="units", position=rows["source_position"].max())
    named = rows[rows["source"].notna() | (rows["kind"] == "embedding")]
    named = named.assign(source_position=named["source_position"].fillna(named["position"]))

    def end(edge: Any) -> Node:
        if edge.into in ("value", "query", "key"):
            return Node("head", int(edge.head_layer), int(edge.attends_to))
        return Node(edge.into.removesuffix("s"), int(edge.layer), int(edge.position))

    edges = list(named.fillna({"source_layer": -1}).itertuples())
    starts = [Node(edge.kind, int(edge.source_layer), int(edge.source_position)) for edge in edges]
    return named.assign(start=starts, end=list(map(end, edges)))


def words_of(rows: pd.DataFrame) -> dict[int, str]:
    """The prompt's tokens by position, as far as the table names them."""
    if has(rows, "prompt_tokens"):
        return dict(enumerate(rows["prompt_tokens"].iloc[0]))
    read = rows[rows["kind"].isin(["head", "embedding"])].dropna(subset="source_position")
    return {int(row.source_position): "".join(row.tokens) for row in read.itertuples()}


def members(node: Node, edges: pd.DataFrame) -> pd.DataFrame:
    """A node's units or heads, largest first, as rows that `wording.component` can name."""
    own = edges[edges["start"] == node].sort_values("value", key=abs, ascending=False)
    own = own.drop_duplicates(own.columns.intersection(["source", "expert"]))
    return own.assign(layer=node.layer, index=own["source"])


def save_graph(table: pd.DataFrame, path: str | Path) -> None:
    """Write one prompt's `ffn_chain` as an attribution graph, for Neuronpedia or circuit-tracer."""
    rows = prepared(table)
    if kind_of(rows).name != "ffn_chain":
        raise TwinlensError("save_graph takes a table from ffn_chain.")
    if len(rows.filter(["item", "variant", "answer_token"]).drop_duplicates()) > 1:
        raise TwinlensError("A graph explains one token. Pick one `item`, and one `answer_token`.")

    edges, words = edges_of(rows), words_of(rows)
    weights = edges.groupby(["start", "end"])["value"].sum()
    target = wording.only_target(rows)
    nodes = [_node(node, edges, words, target) for node in sorted({*edges["start"], *edges["end"]})]
    model, prompt = str(rows["model"].iloc[0]).rpartition("/")[2], rows["input"].iloc[0]
    metadata = {
        "slug": "-".join(re.findall(r"[a-z0-9]+", f"twinlens {model} {prompt[-40:]}".lower())),
        "scan": model,
        "transcoder_list": [],
        "prompt_tokens": [words.get(position, "") for position in range(max(words) + 1)],
        "prompt": prompt,
    }
    view = {"pinnedIds": [], "supernodes": [], "linkType": "both", "clickedId": "", "sg_pos": ""}
    links = [
        {"source": _name(start), "target": _name(end), "weight": float(weight)}
        for (start, end), weight in weights.items()
    ]
    graph = {"metadata": metadata, "qParams": view, "nodes": nodes, "links": links}
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(graph, ensure_ascii=False), encoding="utf-8")


def _name(node: Node) -> str:
    layer = "E" if node.kind == "embedding" else node.layer
    return f"{layer}_{node.kind}_{node.position}"


def _node(node: Node, edges: pd.DataFrame, words: dict[int, str], target: str) -> dict[str, Any]:
    label, feature = {"embedding": words.get(node.position), "answer": target}.get(node.kind), 0
    if label is None and len(own := members(node, edges)):
        names = ", ".join(map(wording.component, own.to_dict("records")))
        label, feature = f"{names}: {wording.tokens(own['tokens'].iloc[0])}", own["source"].iloc[0]
    return {
        "node_id": _name(node),
        "jsNodeId": _name(node),
        "feature": int(feature),
        "layer": _name(node).partition("_")[0],
        "ctx_idx": node.position,
        "feature_type": FEATURE_TYPES.get(node.kind, "cross layer transcoder"),
        "is_target_logit": node.kind == "answer",
        "clerp": label or "critical units",
    }
