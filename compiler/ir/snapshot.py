"""A graph at one moment, as plain data that later passes cannot change."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from kcc.compiler.ir.printer import bodies, format_graph, format_op, op_fields
from kcc.compiler.ir.protocols import GraphLike, NodeLike, PortLike, ValueLike
from kcc.compiler.ir.sources import Input, Load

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
        )


@dataclass(frozen=True)
class Snapshot:
    title: str
    """The pass that has just run."""
    name: str
    text: str
    nodes: tuple[NodeView, ...]
    inputs: tuple[tuple[str, Edge], ...]
    outputs: tuple[tuple[str, Edge], ...]

    @staticmethod
    def of(graph: GraphLike, title: str = "") -> Snapshot:
        def ports(listed: Sequence[PortLike]) -> tuple[tuple[str, Edge], ...]:
            return tuple((port.name, Edge.of(port.value)) for port in listed)

        nodes = tuple(map(NodeView.of, graph.nodes()))
        text = format_graph(graph)
        return Snapshot(
            title, graph.info.name, text, nodes, ports(graph.inputs), ports(graph.outputs)
        )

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
        """The lines that went (-) and came (+), with `@@` between runs of them."""
        lines = difflib.unified_diff(
            before.text.splitlines(), self.text.splitlines(), n=0, lineterm=""
        )
        return ["@@" if line.startswith("@@") else line for line in list(lines)[3:]]

    def as_json(self) -> dict[str, Any]:
        return {"after": self.title, "name": self.name, **self._contents()}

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
