"""Matrix products in other forms, and other ops as matrix products."""

from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, DType, known, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_constant_matrix, varying_axes
from kcc.passes.driver import Rewriter, rule

MAX_DENSE_ELEMENTS = 1 << 22
"""The largest matrix that stands in for an op; it grows with the square of an image's area."""


def along_axis(b: Builder, x: Value, axis: int, matrix: Weight) -> Value:
    """`x` times a matrix (in, out) along one axis."""
    return b.move_axis(b.linear(b.move_axis(x, axis, -1), matrix), -1, axis)


def pointwise_conv(rank: int, channels_first: bool = False, groups: int = 1) -> ops.Conv:
    """The Conv of a 1x1 kernel, for an operand of this rank."""
    ones = (1,) * (rank - 2)
    return ops.Conv(ones, ((0, 0),) * len(ones), ones, groups, channels_first=channels_first)


@rule(root=ops.Linear)
def restore_flatten(
    op: ops.Linear, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    """A Linear that reads several axes -> one that reads one, after a Flatten or a Reshape."""
    if op.axes == 1:
        return None
    whole_sample = op.axes == x.rank - 1
    flat = (
        b.add(ops.Flatten(), x)
        if whole_sample
        else b.reshape(x, (*x.shape[: -op.axes], kernel.shape[0]))
    )
    return b.add(replace(op, axes=1), flat, kernel, bias)


@rule(root=ops.MatMul)
def matmul_as_linear(op: ops.MatMul, b: Rewriter, left: Value, right: Value) -> Value | None:
    """A product with one constant matrix, on either side -> Linear."""
    if is_constant_matrix(right):
        return b.linear(left, b.reshape(right, right.shape[-2:]))
    if is_constant_matrix(left):
        return along_axis(
            b, right, -2, left.weight.reshape(*static(left.shape[-2:])).transpose(1, 0)
        )
    return None


@rule(root=ops.MatMul)
def matmul_as_sum(op: ops.MatMul, b: Rewriter, left: Value, right: Value) -> Value:
    """Every pair multiplied, then summed. It needs memory for all m * k * n products at once."""
    return b.reduce("sum", b.times(b.expand_dims(left, -1), b.expand_dims(right, -3)), [-2])


@rule(root=ops.ChannelAffine)
def affine_as_diagonal(
    op: ops.ChannelAffine, b: Rewriter, x: Value, scale: Value, shift: Value
) -> Value | None:
    """A scale and a shift -> a Linear, or a 1x1 convolution, with a diagonal kernel."""
    if not (scale.is_constant and shift.is_constant) or op.axis not in (1, x.rank - 1):
        return None
    size = scale.weight.size
    check_dense(size, size)
    kernel = scale.weight.map(np.diag, (size, size))
    if x.rank <= 2:
        return b.linear(x, kernel, shift)
    conv = pointwise_conv(x.rank, channels_first=op.axis == 1)
    return b.add(conv, x, b.with_rank(b.constant(kernel), x.rank), shift)


@rule(root=Op)
def as_dense_matrix(op: Op, b: Rewriter, *operands: Value) -> Value | None:
    """Any op that is affine in its one variable operand -> a Linear on the whole sample."""
    variable = {x for x in operands if not x.is_constant}
    if len(variable) != 1 or not _is_affine(op, operands):
        return None
    (x,) = variable
    y = b.result
    sample, result = known(x.shape[1:]), known(y.shape[1:])
    if not sample or not result or x.shape[0] != y.shape[0] or isinstance(x.shape[0], int):
        return None
    if x.type.dtype is not DType.FLOAT32 or (isinstance(op, ops.AlongAxis) and op.axis == 0):
        return None
    rows, columns = int(np.prod(sample)), int(np.prod(result))
    check_dense(rows, max(rows, columns))
    constants = [operand for operand in operands if operand is not x]

    def respond(probe: Array, data: tuple[Array, ...]) -> Array:
        arrays = dict(zip(constants, data, strict=True)) | {x: probe.reshape(-1, *sample)}
        response = op.evaluate(*(arrays[operand] for operand in operands))
        return np.asarray(response, np.float64).reshape(-1, columns)

    def offset(_: Array, *data: Array) -> Array:
        return respond(np.zeros(rows), data).reshape(columns)

    def slope(anchor: Array, *data: Array) -> Array:
        return np.asarray(respond(np.eye(rows), data) - offset(anchor, *data))

    weights = [Weight.zeros(1), *(constant.weight for constant in constants)]
    kernel = Weight.compute(slope, (rows, columns), *weights)
    flat = b.add(ops.Linear(len(sample)), x, kernel, Weight.compute(offset, (columns,), *weights))
    return b.reshape(flat, y.shape)


def _is_affine(op: Op, operands: tuple[Value, ...]) -> bool:
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Linear):
        return op.activation == ops.LINEAR
    if isinstance(op, ops.Binary):
        left, right = operands
        if any(x.is_constant and 0 in varying_axes(x) for x in operands):
            return False
        products = {"mul": left.is_constant or right.is_constant, "div": right.is_constant}
        return op.fn in ("add", "sub") or products.get(op.fn, False)
    if isinstance(op, ops.MatMul):
        return any(x.is_constant for x in operands)
    if isinstance(op, ops.Reduce):
        return op.fn in ("sum", "mean") and 0 not in op.axes
    if isinstance(op, ops.Pool):
        return op.fn == "mean"
    if isinstance(op, ops.Gather | ops.ChannelAffine):
        return not operands[0].is_constant and operands[0] not in operands[1:]
    return isinstance(
        op, ops.Transpose | ops.Slice | ops.Pad | ops.Tile | ops.Resize | ops.CumSum | ops.Concat
    )


def check_dense(rows: int, columns: int) -> None:
    if rows * columns > MAX_DENSE_ELEMENTS:
        raise UnsupportedError(
            f"as a matrix it would be {rows:,} by {columns:,}, "
            f"past the limit of {MAX_DENSE_ELEMENTS:,} elements"
        )
