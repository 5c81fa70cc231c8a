"""`--drop-softmax`."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.passes.manager import Pass

_KEEPS_ELEMENTS = ops.Rearrangement | ops.TrainingOnly


@Pass.of("drop-softmax", preserves_training=True, needs_target=True, changes_results=True)
def drop_softmax(graph: Graph) -> None:
    """Puts the logits in the place of a softmax that ends an output."""
    graph.outputs = [replace(port, value=_logits(graph, port.value)) for port in graph.outputs]
    graph.remove_dead(graph.nodes())


def is_final(x: Value) -> bool:
    """Whether nothing but changes of shape lies between it and the outputs."""
    users = x.node.graph.users(x)
    return all(isinstance(user.op, _KEEPS_ELEMENTS) and is_final(user.result) for user in users)


def _logits(graph: Graph, output: Value) -> Value:
    after: list[Node] = []
    x = output
    while isinstance(x.op, _KEEPS_ELEMENTS):
        after.append(x.node)
        x = x.node.operands[0]
    if not isinstance(x.op, ops.Softmax):
        return output
    x = x.node.operands[0]
    for node in reversed(after):
        x = Builder(graph, node.layers).add(node.op, x, *node.operands[1:])
    return x
