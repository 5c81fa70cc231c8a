"""Gives a Sequential model its InputLayer."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Pass


@Pass.of("insert-input", preserves_training=True)
def insert_input(graph: Graph) -> None:
    """Makes the named InputLayer that a Sequential model leaves implicit."""
    for position, port in enumerate(graph.inputs):
        if isinstance(port.value.op, ops.ImplicitInput):
            node = graph.add(ops.Input(port.value.type), (), port.name, (port.name,))
            graph.replace(port.value, node.result)
            graph.inputs[position] = replace(port, value=node.result)
            graph.remove(port.value.node)
            graph.rename(node, port.name)
