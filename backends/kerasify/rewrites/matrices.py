"""Look-ups and constants as dense layers."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import along_axis
from kcc.passes.driver import Rewriter, rule


@rule(root=ops.Gather)
def gather_as_matrix(op: ops.Gather, b: Rewriter, x: Value, indices: Value) -> Value | None:
    """Constant indices -> a product with a matrix of zeros and ones; a table -> one-hot rows."""
    size = x.shape[op.axis]
    if not isinstance(size, int) or x.type.dtype is not DType.FLOAT32:
        return None
    if indices.is_constant:
        order = indices.weight.read().reshape(-1)
        picks = Weight.synthetic((size, len(order)), lambda: np.arange(size)[:, None] == order)
        return b.reshape(along_axis(b, x, op.axis, picks), b.result.shape)
    if x.is_constant and op.axis == 0:
        rows = b.linear(b.add(ops.OneHot(size), indices), x.weight.reshape(size, -1))
        return b.reshape(rows, b.result.shape)
    return None


@rule(root=ops.Broadcast)
def constant_as_bias(op: ops.Broadcast, b: Rewriter, x: Value, *like: Value) -> Value | None:
    """A constant for each sample -> the bias of a Linear that ignores its operand."""
    batch, sample = b.result.shape[0], known(b.result.shape[1:])
    source = next((v for v in like if v.rank > 1 and v.shape[0] == batch), None)
    if not x.is_constant or source is None or sample is None or known(source.shape[1:]) is None:
        return None
    size = int(np.prod(sample))
    first = b.slice(b.add(ops.Flatten(), b.cast(source, DType.FLOAT32)), 1, 0, 1)
    row = x.weight.map(lambda data: np.broadcast_to(data[0], sample).ravel(), (size,), np.float32)
    y = b.linear(first, Weight.zeros((1, size)), row)
    return b.cast(b.reshape(y, b.result.shape), x.type.dtype)
