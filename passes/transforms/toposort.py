"""The canonical order of a graph's nodes."""

from kcc.compiler.ir.graph import Graph, Node, operands_first
from kcc.passes.manager import Pass


@Pass.of("toposort", preserves_training=True, enters_bodies=True)
def toposort(graph: Graph) -> None:
    """Gives the canonical order: inputs, then what each output needs, depth first.

    A Load lands just before its first reader, and what no output needs comes last.
    """
    graph.reorder(canonical_order(graph))


def canonical_order(graph: Graph) -> list[Node]:
    ports = [port.value.node for port in (*graph.inputs, *graph.outputs)]
    return operands_first([*ports, *graph.nodes()])
