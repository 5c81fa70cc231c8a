"""The ops of a quantised graph in terms of plain ones."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.printer import graphs_in_order
from kcc.passes.analysis.int8 import dequantized
from kcc.passes.driver import Driver, Rewriter, rule


@rule(root=ops.FakeQuantize)
def round_to_grid(op: ops.FakeQuantize, b: Rewriter, x: Value) -> Value:
    inside = b.unary("clip", x, op.low, op.high)
    return b.times(b.unary("round", b.divide(inside, op.scale)), op.scale)


@rule(root=ops.Dequantize)
def fold_dequantize(op: ops.Dequantize, b: Rewriter, integers: Value, scale: Value) -> Value | None:
    """Targets and their rules take a kernel as a constant. This one remembers its integers."""
    if not (integers.is_constant and scale.is_constant):
        return None
    return b.constant(dequantized(integers.weight, scale.weight))


def with_constant_kernels(graph: Graph) -> Graph:
    """The graph for a writer: itself, or a copy with no Dequantize that shares its warnings."""
    nodes = (node for each in graphs_in_order(graph) for node in each.nodes())
    if not any(isinstance(node.op, ops.Dequantize) for node in nodes):
        return graph
    folded = graph.copy()
    folded.warnings = graph.warnings
    Driver(folded).apply([fold_dequantize])
    for node in folded.nodes():
        if isinstance(node.op, ops.Loop):
            node.op = replace(node.op, body=with_constant_kernels(node.op.body))
    return folded
