"""A graph at one moment, as plain data that later passes cannot change."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.printer import format_graph, format_op, op_fields


class Edge(NamedTuple):
    node: str
    value: str
    type: str
    is_constant: bool

    @staticmethod
    def of(value: Value) -> Edge:
        return Edge(value.node.name, value.name, str(value.type), value.is_constant)


class NodeView(NamedTuple):
    name: str
    op: str
    fields: dict[str, str]
    operands: tuple[Edge, ...]
    results: tuple[Edge, ...]
    layers: tuple[str, ...]
    essence: tuple[object, ...]
    """What must differ for the node to count as changed; a new name for an operand does not."""

    @staticmethod
    def of(node: Node) -> NodeView:
        constants = [x.weight for x in node.operands if x.is_constant]
        essence = (format_op(node.op), [x.type for x in node.operands], constants)
        return NodeView(
            node.name,
            "Input" if isinstance(node.op, ops.Input) else type(node.op).__name__,
            op_fields(node.op),
            tuple(map(Edge.of, node.operands)),
            tuple(map(Edge.of, node.results)),
            node.layers,
            essence,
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
    def of(graph: Graph, title: str = "") -> Snapshot:
        def ports(listed: list[Port]) -> tuple[tuple[str, Edge], ...]:
            return tuple((port.name, Edge.of(port.value)) for port in listed)

        nodes = tuple(map(NodeView.of, graph.nodes()))
        text = format_graph(graph)
        return Snapshot(
            title, graph.info.name, text, nodes, ports(graph.inputs), ports(graph.outputs)
        )

    def changed_since(self, before: Snapshot | None) -> set[str]:
        if before is None:
            return set()
        earlier = {node.name: node.essence for node in before.nodes}
        return {node.name for node in self.nodes if earlier.get(node.name) != node.essence}

    def diff_from(self, before: Snapshot) -> list[str]:
        """The lines that went (-) and came (+), with `@@` between runs of them."""
        lines = difflib.unified_diff(
            before.text.splitlines(), self.text.splitlines(), n=0, lineterm=""
        )
        return ["@@" if line.startswith("@@") else line for line in list(lines)[3:]]

    def as_json(self) -> dict[str, Any]:
        return {
            "after": self.title,
            "name": self.name,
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
                }
                for node in self.nodes
            ],
        }
