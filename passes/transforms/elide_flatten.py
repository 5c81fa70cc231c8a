"""Lets a Linear read several axes, in place of a Flatten."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.canonicalize.shapes import ignores_shape
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Pass


@rule(root=ops.Flatten)
def flatten_of_matrix(op: ops.Flatten, b: Rewriter, x: Value) -> Value | None:
    if x.rank == 2:
        return x
    return b.decline("not all its readers are Linear, which alone can read several axes")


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


elide_flatten = Pass.of_rules(
    "elide-flatten",
    preserves_training=True,
    enters_bodies=True,
    summary="Removes a Flatten whose users can do without; a Linear then reads several axes.",
    rules=FLATTEN_RULES,
)
