"""A graph at one moment, as plain data that later passes cannot change."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kcc.compiler.errors import KccError
from kcc.compiler.ir.printer import bodies, format_graph, format_op, op_fields, quote
from kcc.compiler.ir.protocols import GraphLike, NodeLike, PortLike, ValueLike
from kcc.compiler.ir.sources import Input, Load
from kcc.compiler.ir.weights import Weight

NodePath: TypeAlias = "str | tuple[str, str, NodePath]"
"""A node's name; or, in a body, the owner's name, the body's name and the path from there."""


class Edge(NamedTuple):
    node: str
    value: str
    type: str
    is_constant: bool

    @staticmethod
    def of(value: ValueLike) -> Edge:
        return Edge(value.node.name, value.name, str(value.type), isinstance(value.node.op, Load))


class NodeView(NamedTuple):
    name: str
    op: str
    fields: dict[str, str]
    operands: tuple[Edge, ...]
    results: tuple[Edge, ...]
    layers: tuple[str, ...]
    essence: tuple[object, ...]
    """What must differ for the node to count as changed; a new name for an operand does not."""
    bodies: dict[str, Snapshot]
    layer: str = ""
    weights: tuple[Weight, ...] = ()
    """Those of a Load."""

    @staticmethod
    def of(node: NodeLike) -> NodeView:
        constants = [
            op.weights[x.index] for x in node.operands if isinstance(op := x.node.op, Load)
        ]
        inner = {name: Snapshot.of(body) for name, body in bodies(node.op).items()}
        texts = [body.text for body in inner.values()]
        essence = (format_op(node.op), [x.type for x in node.operands], constants, texts)
        return NodeView(
            node.name,
            "Input" if isinstance(node.op, Input) else type(node.op).__name__,
            op_fields(node.op),
            tuple(map(Edge.of, node.operands)),
            tuple(map(Edge.of, node.results)),
            node.layers,
            essence,
            inner,
            node.layer,
            node.op.weights if isinstance(node.op, Load) else (),
        )


@dataclass(frozen=True)
class Snapshot:
    title: str
    """The pass that has just run, or that is about to."""
    name: str
    text: str
    nodes: tuple[NodeView, ...]
    inputs: tuple[tuple[str, Edge], ...]
    outputs: tuple[tuple[str, Edge], ...]
    when: str = "after"
    is_broken: bool = False

    @staticmethod
    def of(graph: GraphLike, title: str = "") -> Snapshot:
        def ports(listed: Sequence[PortLike]) -> tuple[tuple[str, Edge], ...]:
            return tuple((port.name, Edge.of(port.value)) for port in listed)

        nodes = tuple(map(NodeView.of, graph.nodes()))
        text = format_graph(graph)
        return Snapshot(
            title, graph.info.name, text, nodes, ports(graph.inputs), ports(graph.outputs)
        )

    @property
    def heading(self) -> str:
        return f"{self.when} {self.title}" + ", broken" * self.is_broken

    def weights(self) -> dict[str, Weight]:
        """By the name of the value."""
        return {
            edge.value: weight
            for node in self.nodes
            for edge, weight in zip(node.results, node.weights, strict=False)
        }

    def changed_since(self, before: Snapshot | None) -> set[NodePath]:
        if before is None:
            return set()
        earlier = before._essences()
        return {path for path, now in self._essences().items() if earlier.get(path) != now}

    def _essences(self) -> dict[NodePath, object]:
        found: dict[NodePath, object] = {node.name: node.essence for node in self.nodes}
        for node in self.nodes:
            for name, body in node.bodies.items():
                found |= {(node.name, name, path): x for path, x in body._essences().items()}
        return found

    def diff_from(self, before: Snapshot) -> list[str]:
        """The lines that went (-) and came (+), with `@@` between runs of them.

        The text does not show a weight's values, so each weight that has new ones follows (~).
        """
        lines = difflib.unified_diff(
            before.text.splitlines(), self.text.splitlines(), n=0, lineterm=""
        )
        shown = ["@@" if line.startswith("@@") else line for line in list(lines)[3:]]
        return [*shown, *self._new_values(before)]

    def _new_values(self, before: Snapshot) -> Iterator[str]:
        earlier = before.weights()
        for name, weight in self.weights().items():
            if name in earlier and (change := _change(earlier[name], weight)):
                yield f"~  %{quote(name)}: {change}"
        owners = {node.name: node.bodies for node in before.nodes}
        for node in self.nodes:
            for name in node.bodies.keys() & owners.get(node.name, {}).keys():
                yield from node.bodies[name]._new_values(owners[node.name][name])

    def as_json(self) -> dict[str, Any]:
        broken = {"broken": True} if self.is_broken else {}
        return {self.when: self.title, **broken, "name": self.name, **self._contents()}

    def _contents(self) -> dict[str, Any]:
        return {
            "inputs": [{"name": name, "value": edge.value} for name, edge in self.inputs],
            "outputs": [{"name": name, "value": edge.value} for name, edge in self.outputs],
            "nodes": [
                {
                    "name": node.name,
                    "op": node.op,
                    "fields": node.fields,
                    "operands": [edge.value for edge in node.operands],
                    "results": [{"name": edge.value, "type": edge.type} for edge in node.results],
                    "layers": list(node.layers),
                    **{name: body._contents() for name, body in node.bodies.items()},
                }
                for node in self.nodes
            ],
        }


def _change(old: Weight, new: Weight) -> str:
    """How the values differ. It is empty if they do not, or if the text shows a new shape."""
    if old is new or old.shape != new.shape:
        return ""
    before, after = old.read_if_present(), new.read_if_present()
    if isinstance(before, KccError) or isinstance(after, KccError):
        return "computed anew"
    differs = (before != after) & ~(np.isnan(before) & np.isnan(after))
    if not differs.any():
        return ""
    largest = np.abs(after[differs].astype(np.float64) - before[differs]).max()
    return f"{differs.sum():,} of {new.size:,} values changed, by up to {largest:.3g}"
