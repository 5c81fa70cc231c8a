"""The `elide-flatten` pass."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Value
from kcc.passes.canonicalize.shapes import ignores_shape
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Context, graph_pass


@graph_pass("elide-flatten", preserves_training=True)
def elide_flatten(graph: Graph, context: Context) -> None:
    """Removes a Flatten whose users can do without; a Linear then reads several axes."""
    context.rewrite(graph, FLATTEN_RULES)


@rule(root=ops.Flatten)
def flatten_of_matrix(op: ops.Flatten, b: Rewriter, x: Value) -> Value | None:
    return x if x.rank == 2 else None


@rule(root=ops.Linear)
def flatten_into_linear(
    op: ops.Linear, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """linear(f(flatten(v))) -> linear(f(v)), for any run of activations and dropouts f."""
    between = []
    while ignores_shape(x.op) and b.graph.has_one_use(x):
        between.append(x.node)
        x = x.node.operands[0]
    if not isinstance(x.op, ops.Flatten) or op.axes != 1 or x.node.operands[0].rank < 2:
        return None
    x = x.node.operands[0]
    for node in reversed(between):
        x = b.repeat(node, x)
    return b.add(replace(op, axes=x.rank - 1), x, kernel, bias)


FLATTEN_RULES = (flatten_of_matrix, flatten_into_linear)
