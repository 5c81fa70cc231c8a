"""Matrix products."""

from functools import partial

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.emitter import BarracudaEmitter
from kcc.backends.barracuda.format import Kind, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.ops.elementwise import fused, why_not_fused
from kcc.backends.barracuda.ops.weighted import weighted
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product

table = OpTable()


def _why_not_linear(op: ops.Linear, query: Query, x: Value, *weights: Value) -> str | None:
    return why_not_constants(op, query, x, *weights) or why_not_fused(op)


@table.op(ops.Linear, why_illegal=_why_not_linear)
def linear(op: ops.Linear, e: BarracudaEmitter, x: Value, kernel: Value, bias: Value) -> Layer:
    """Dense flattens all but the batch; a 1x1 convolution keeps the axes before the channels."""
    fan_in, units = kernel.weight.shape
    pointwise = op.axes == 1 and x.rank in (3, 4)
    matrix = Tensor.of("kernel", kernel.weight, (1, 1, fan_in, units) if pointwise else None)
    tensors = (matrix, Tensor.of("bias", bias.weight))
    add = partial(weighted, e, tensors=tensors, activation=fused(op.activation))
    if pointwise:
        return add(Kind.Conv2D, e[x], shape=e.shape, stride=(1, 1), pad=(0, 0, 0, 0))
    if op.axes == x.rank - 1 and x.rank <= 5:
        return add(Kind.Dense, e[x], shape=e.shape)
    rows = product(x.shape[: -op.axes])
    flat = shaping.reshape(e, e[x], spread((rows, fan_in), 1))
    return e.as_result(add(Kind.Dense, flat, shape=spread((rows, units), 1)), x)


@table.op(ops.MatMul)
def matmul(op: ops.MatMul, e: BarracudaEmitter, left: Value, right: Value) -> Layer:
    if left.rank == 2:
        return e.add_result(Kind.MatMul, e[left], e.stored(right), pool=(2, 2))
    if left.rank == 3:  # Barracuda reads these matrices transposed, and (AB)' is B'A'
        return e.add_result(Kind.MatMul, e[right], e.stored(left), pool=(3, 3))
    # At rank 4 it wants (batch, rows, columns, heads).
    a, b = (shaping.transpose(e, _stacked(e, x), (0, 2, 3, 1)) for x in (left, right))
    batch, *heads, rows, columns = e.result.shape
    shape = spread((batch, rows, columns, product(heads)), 1)
    y = e.add(Kind.MatMul, a, b, shape=shape, pool=(4, 4))
    return e.as_result(shaping.transpose(e, y, (0, 3, 1, 2)), left, right)


def _stacked(e: BarracudaEmitter, x: Value) -> Layer:
    """`x` with one axis between the batch and the matrices."""
    if x.rank == 4:
        return e[x]
    batch, *heads, rows, columns = x.shape
    layer = e[x]
    if product(heads) != 1:
        heads = list(e.result.shape[1:-2])
        whole = spread((batch, *heads, rows, columns), 1)
        layer = shaping.broadcast(e, layer, whole, e.shape_operands(*e.node.operands))
    return shaping.reshape(e, layer, spread((batch, product(heads), rows, columns), 1))
