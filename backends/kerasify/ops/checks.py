"""What the checks of several ops have in common."""

from __future__ import annotations

from kcc.backends.kerasify.format import SEQUENTIAL, Dialect
from kcc.backends.kerasify.rewrites.extrema import function_of
from kcc.backends.kerasify.views import NEEDS_SHAPE
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import BATCH, Sym, known
from kcc.passes.driver import Rule

ONLY_ORIGINAL = "only --target kerasify has"
NO_PRODUCT = f"{ONLY_ORIGINAL} a layer that multiplies"
NO_DIVISION = "it cannot divide by a computed tensor"


def only_for(rule: Rule, *functions: str) -> Rule:
    return rule.when(lambda node: function_of(node) in functions)


def why_not_function(function: ops.Unary, dialect: Dialect) -> str | None:
    if function in dialect.activations:
        return None
    return f"{ONLY_ORIGINAL if function in SEQUENTIAL.activations else 'it has no'} {function.fn}"


def why_not_shapes(node: Node, by_step: bool = False, reads_table: bool = False) -> str | None:
    """The runtime takes one sample, of known sizes.

    A node that works `by_step` may take a sequence of dynamic length. One that `reads_table` has
    a constant as its first operand.
    """
    if node.operands and node.operands[0].is_constant and not reads_table:
        return "it cannot compute on a constant"
    tensors = [x for x in (*node.operands, node.result) if not x.is_constant]
    dynamic = [x for x in tensors if not _is_static(x)]
    if not all(map(_has_batch_first, dynamic)) or _acts_on_batch(node):
        return "it takes one sample at a time, and this is not done sample by sample"
    return NEEDS_SHAPE if dynamic and not by_step else None


def _has_batch_first(x: Value) -> bool:
    holds = [isinstance(dim, Sym) and BATCH.names[0] in dim.names for dim in x.shape]
    return holds[:1] == [True] and not any(holds[1:])


def _acts_on_batch(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Reshape) or not node.operands or node.operands[0].is_constant:
        return False
    along_batch = isinstance(op, ops.AlongAxis) and op.axis == 0
    return along_batch or node.result.shape[0] != node.operands[0].shape[0]


def _is_static(x: Value) -> bool:
    first = x.shape[0] if x.rank else None
    return isinstance(first, Sym) and first.names == BATCH.names and known(x.shape[1:]) is not None
