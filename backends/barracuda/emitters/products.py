"""Matrix products."""

from functools import partial

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.emitters.elementwise import fused
from kcc.backends.barracuda.emitters.emitter import Emitter, writes
from kcc.backends.barracuda.emitters.weighted import weighted
from kcc.backends.barracuda.format import Kind, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product


@writes(ops.Linear)
def linear(op: ops.Linear, e: Emitter, x: Value, kernel: Value, bias: Value) -> Layer:
    """Dense flattens all but the batch; a 1x1 convolution keeps the axes before the channels."""
    fan_in, units = kernel.weight.shape
    pointwise = op.axes == 1 and x.rank in (3, 4)
    matrix = Tensor.of("kernel", kernel.weight, (1, 1, fan_in, units) if pointwise else None)
    tensors = (matrix, Tensor.of("bias", bias.weight))
    add = partial(weighted, e.net, tensors=tensors, activation=fused(op.activation))
    if pointwise:
        return add(Kind.Conv2D, e[x], shape=e.shape, stride=(1, 1), pad=(0, 0, 0, 0))
    if op.axes == x.rank - 1 and x.rank <= 5:
        return add(Kind.Dense, e[x], shape=e.shape)
    rows = product(x.shape[: -op.axes])
    flat = shaping.reshape(e.net, e[x], spread((rows, fan_in), 1))
    return e.as_result(add(Kind.Dense, flat, shape=spread((rows, units), 1)), x)


@writes(ops.MatMul)
def matmul(op: ops.MatMul, e: Emitter, left: Value, right: Value) -> Layer:
    if left.rank == 2:
        return e.add(Kind.MatMul, e[left], e.stored(right), pool=(2, 2))
    if left.rank == 3:  # Barracuda reads these matrices transposed, and (AB)' is B'A'
        return e.add(Kind.MatMul, e[right], e.stored(left), pool=(3, 3))
    # At rank 4 it wants (batch, rows, columns, heads).
    a, b = (shaping.transpose(e.net, _stacked(e, x), (0, 2, 3, 1)) for x in (left, right))
    batch, *heads, rows, columns = e.node.result.shape
    shape = spread((batch, rows, columns, product(heads)), 1)
    y = e.net.add(Kind.MatMul, a, b, shape=shape, pool=(4, 4))
    return e.as_result(shaping.transpose(e.net, y, (0, 3, 1, 2)), left, right)


def _stacked(e: Emitter, x: Value) -> Layer:
    """`x` with one axis between the batch and the matrices."""
    if x.rank == 4:
        return e[x]
    batch, *heads, rows, columns = x.shape
    layer = e[x]
    if product(heads) != 1:
        heads = list(e.node.result.shape[1:-2])
        whole = spread((batch, *heads, rows, columns), 1)
        layer = shaping.broadcast(e.net, layer, whole, e.lenders(*e.node.operands))
    return shaping.reshape(e.net, layer, spread((batch, product(heads), rows, columns), 1))
