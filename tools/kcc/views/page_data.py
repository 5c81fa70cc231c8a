"""What the page's script draws: each distinct graph once, with its groups and its weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from kcc.compiler.errors import KccError, printable
from kcc.compiler.ir.drawing import settings_of, title_of
from kcc.compiler.ir.snapshot import Edge, NodePath, NodeView, Snapshot
from kcc.compiler.ir.weights import Weight

Box = dict[str, Any]
"""A node that is drawn. A constant is not: it is listed in the nodes that read it."""

_BINS = 32


class PageData:
    def __init__(self) -> None:
        self._graphs: list[list[Box]] = []
        self._steps: list[dict[str, Any]] = []
        self._weights: dict[Weight, int] = {}

    def add_step(self, before: Snapshot | None, after: Snapshot) -> None:
        boxes: list[Box] = []
        paths = self._add_boxes(after, boxes, None)
        _group(boxes)
        if boxes not in self._graphs:
            self._graphs.append(boxes)
        changed = sorted(paths[path] for path in after.changed_since(before) if path in paths)
        self._steps.append({"graph": self._graphs.index(boxes), "changed": changed})

    def as_json(self) -> dict[str, Any]:
        weights = list(map(_statistics, self._weights))
        return {"graphs": self._graphs, "steps": self._steps, "weights": weights}

    def _add_boxes(
        self, graph: Snapshot, boxes: list[Box], owner: int | None
    ) -> dict[NodePath, int]:
        """Returns each node's index. A body hangs from its `owner`, and is in that one's layer."""
        found: dict[NodePath, int] = {}
        weights = graph.weights()
        outputs = [
            NodeView(name, "Output", {}, (edge,), (edge,), (), (), {})
            for name, edge in graph.outputs
        ]
        for node in (*graph.nodes, *outputs):
            if node.op == "Load":
                continue
            # Only in a broken graph can an operand be missing, or come later.
            reads = [found[edge.node] for edge in node.operands if edge.node in found]
            is_port = node.op in ("Input", "Output")
            index = len(boxes)
            if node.op != "Output":
                found[node.name] = index
            own_layer = "" if is_port else printable(node.layer)
            boxes.append(
                {
                    "name": printable(node.name),
                    "op": printable(node.op),
                    "title": printable(title_of(node)),
                    "settings": printable(" ".join(settings_of(node))),
                    "fields": {key: printable(text) for key, text in node.fields.items()},
                    "layer": own_layer if owner is None else boxes[owner]["layer"],
                    "layers": list(map(printable, node.layers)),
                    "isPort": is_port,
                    "inBody": 0 if owner is None else boxes[owner]["inBody"] + 1,
                    "reads": [owner] if owner is not None and node.op == "Input" else reads,
                    "operands": [_typed(edge) for edge in node.operands if not edge.is_constant],
                    "results": list(map(_typed, node.results)),
                    "weights": [
                        [*_typed(edge), self._number(weights[edge.value])]
                        for edge in node.operands
                        if edge.value in weights
                    ],
                }
            )
            for name, body in node.bodies.items():
                inside = self._add_boxes(body, boxes, index)
                found |= {(node.name, name, path): at for path, at in inside.items()}
        return found

    def _number(self, weight: Weight) -> int:
        return self._weights.setdefault(weight, len(self._weights))


def _typed(edge: Edge) -> list[str]:
    return [printable(edge.value), printable(edge.type)]


def _group(boxes: Sequence[Box]) -> None:
    """A layer's nodes are one group. Groups must not feed each other in a circle, so a layer that
    is called again on what came of its own result has a group for each call.
    """
    layers = [box["layer"] or index for index, box in enumerate(boxes)]
    between: nx.DiGraph[Any] = nx.DiGraph()
    between.add_edges_from((layers[i], layers[j]) for j, b in enumerate(boxes) for i in b["reads"])
    circle = {
        x: n for n, part in enumerate(nx.strongly_connected_components(between)) for x in part
    }
    turns: list[int] = []
    for box, layer in zip(boxes, layers, strict=True):
        around = (i for i in box["reads"] if circle[layers[i]] == circle[layer])
        turns.append(max((turns[i] + (layers[i] != layer) for i in around), default=0))
        box["group"] = f"{turns[-1]} {layer!r}"


def _statistics(weight: Weight) -> dict[str, Any]:
    stored = weight.read_if_present()
    if isinstance(stored, KccError):
        return {"figures": {"values": "none: the model has no weights"}, "histogram": []}
    data = stored[np.isfinite(stored)].astype(np.float64)
    figures = {}
    if data.size:
        figures["min, max"] = f"{data.min():.4g}, {data.max():.4g}"
        figures["mean, std"] = f"{data.mean():.4g}, {data.std():.4g}"
        figures["zeros"] = f"{np.count_nonzero(data == 0):,} of {weight.size:,}"
    if data.size < weight.size:
        figures["not finite"] = f"{weight.size - data.size:,} of {weight.size:,}"
    if weight.dtype == np.float16:
        figures["stored as"] = "float16"
    has_spread = data.size and data.min() < data.max()
    counts = np.histogram(data - data.min(), _BINS)[0].tolist() if has_spread else []
    return {"figures": figures, "histogram": counts}
