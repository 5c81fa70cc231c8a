"""Constant folding."""

import math

import numpy as np

from kcc.compiler import limits, ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, DType, known, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.driver import Replacement, Rewriter, rule
from kcc.passes.manager import Pass

# A result up to this size is stored even if it is larger than what it is computed from.
_ALWAYS_WORTH_STORING = 1 << 20
_LARGEST_STORED_GRID = 1 << 16


def has_constant_operands(node: Node) -> bool:
    return bool(node.operands) and all(operand.is_constant for operand in node.operands)


def is_large_grid(node: Node) -> bool:
    """Whether it pairs two small synthetic constants into a large one, such as a causal mask.

    That is left to the runtime. A target that cannot build it calls it illegal, and it is stored.
    """
    if not isinstance(node.op, ops.Binary) or not has_constant_operands(node):
        return False
    size, given = _size(node.result), sum(map(_size, node.operands))
    return size > max(_LARGEST_STORED_GRID, given) and all(map(is_synthetic, node.operands))


@rule(root=ops.Binary)
def store_grid(op: ops.Binary, b: Rewriter, *operands: Value) -> Value | None:
    if not is_large_grid(b.node) or _size(b.result) > limits.MAX_SYNTHETIC_ELEMENTS:
        return None
    weights, dtypes = [x.weight for x in operands], [x.type.dtype for x in operands]
    return b.constant(_lazy_result(op, b.result, weights, dtypes))


@rule(root=Op)
def fold_constant(op: Op, b: Rewriter, *operands: Value) -> Replacement:
    if isinstance(op, ops.Opaque | ops.TrainingOnly | ops.Dequantize):
        return None
    if is_large_grid(b.node):
        return b.decline("it is a large grid, which the runtime can build from two lists")
    weights = [operand.weight for operand in operands]
    if isinstance(op, ops.Transpose):
        return [b.transpose(operands[0], op.perm)]
    if isinstance(op, ops.Slice):
        return [b.slice(operands[0], op.axis, op.start, op.stop, op.step)]
    if isinstance(op, ops.Reshape | ops.Flatten):
        return [b.constant(weights[0].reshape(*static(b.result.shape)))]
    budget = max(_ALWAYS_WORTH_STORING, sum(weight.size for weight in weights))
    dtypes = [operand.type.dtype for operand in operands]
    folded = []
    for result in b.node.results:
        shape = known(result.shape)
        if shape is None or np.prod(shape, dtype=object) > budget:
            return b.decline("its result is dynamic, or much larger than its operands")
        folded.append(_lazy_result(op, result, weights, dtypes))
    return [b.constant(weight) for weight in folded]


fold_constant = fold_constant.when(has_constant_operands)


def _size(value: Value) -> int:
    return math.prod(static(value.shape))


def _lazy_result(op: Op, result: Value, weights: list[Weight], dtypes: list[DType]) -> Weight:
    index = result.index

    def compute(*stored: Array) -> Array:
        with np.errstate(all="ignore"):
            found = op.evaluate(*map(np.asarray, stored, dtypes))
        return found[index] if isinstance(found, tuple) else found

    return Weight.compute(compute, static(result.shape), *weights, dtype=result.type.dtype)


fold_constants = Pass.of_rules(
    "fold-constants",
    preserves_training=True,
    enters_bodies=True,
    summary="Computes, once, every op whose operands are all constants.",
    rules=(fold_constant,),
)
