"""2-D convolution and pooling in DML, whose images are rows in channel, height, width order."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix, block
from kcc.backends.systemds.ops.movement import permute, window
from kcc.backends.systemds.selection import fixed
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import (
    Dim,
    Shape,
    TensorType,
    product,
    to_channels_first,
    to_channels_last,
)
from kcc.passes.analysis.constants import is_filled_with
from kcc.passes.decompose import conv3d, convolution, pooling

table = OpTable()

_LOWEST = -3.4028234e38


def _why_not_spatial(op: ops.SpatialOp, query: Query, x: Value, *weights: Value) -> str | None:
    if x.rank != 4:
        return "DML convolves and pools in two dimensions only"
    if isinstance(op, ops.Conv | ops.ConvTranspose) and max(op.dilations) > 1:
        return "DML has no dilated convolution"
    return None


@table.op(ops.Conv, why_illegal=_why_not_spatial, prefer=[conv3d.conv_3d_as_2d])
def conv(op: ops.Conv, e: DmlEmitter, x: Value, kernel: Value, bias: Value) -> Matrix:
    assert not isinstance(op.pads, str)
    height, width, fan_in, filters = fixed(kernel.shape)
    result = e.result.type
    pads = [min(pair) for pair in op.pads]
    uneven = [
        (before - pad, after - pad) for (before, after), pad in zip(op.pads, pads, strict=True)
    ]
    image, (count, channels, *space) = _image(op, e, x, uneven, 0.0)
    weights = _kernel(e, kernel, (3, 2, 0, 1))
    cells = product(op.space(result))

    def call(data: object, taps: object, images: Dim, depth: int, outputs: int) -> str:
        shapes = {"input_shape": (images, depth, *space)}
        shapes["filter_shape"] = (outputs, depth, height, width)
        return _call("conv2d", [data, taps], **shapes, stride=op.strides, padding=pads)

    if op.groups == 1:
        y = Matrix(call(image, weights, count, fan_in, filters), count, filters * cells)
        return _leave(op, e, y, result, bias)
    y = e.let(text.filled("0", count, filters * cells), count, filters * cells, "sum")
    if op.groups == filters == channels:
        # Depthwise. A loop over the window's taps is far shorter than one over the channels.
        planes = e.named(image.view(count * channels, product(space)), "planes")
        e.extra_work.append(count * filters * cells * (height * width) ** 2)
        with e.loop("tap", 1, height * width) as tap:
            shift = call(planes, f"t(seq(1, {height * width})) == {tap}", planes.rows, 1, 1)
            moved = text.filled(shift, y.rows, y.columns)
            term = text.times_channels(moved, f"{weights}[, {tap}]", filters, cells)
            e.line(f"{y} = {y} + {term}")
    else:
        image, share = e.named(image, "image"), filters // op.groups
        with e.loop("group", 1, op.groups) as group:
            part = f"{image}[, {block(group, fan_in * product(space))}]"
            found = call(part, f"{weights}[{block(group, share)}, ]", count, fan_in, share)
            e.line(f"{y}[, {block(group, share * cells)}] = {found}")
    return _leave(op, e, y, result, bias)


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_spatial,
    prefer=[convolution.spatial_1d_as_2d, convolution.transposed_as_conv],
)
def conv_transpose(
    op: ops.ConvTranspose, e: DmlEmitter, x: Value, kernel: Value, bias: Value
) -> Matrix:
    *taps, fan_in, filters = fixed(kernel.shape)
    image, (count, _, *space) = _image(op, e, x, [(0, 0)] * 2, 0.0)
    grown = [(n - 1) * step + k for n, step, k in zip(space, op.strides, taps, strict=True)]
    shape = (count, filters, *grown)
    code = _call(
        "conv2d_backward_data",
        [_kernel(e, kernel, (2, 3, 0, 1)), image],
        input_shape=shape,
        filter_shape=(fan_in, filters, *taps),
        stride=op.strides,
        padding=(0, 0),
    )
    pads = [(0, 0), (0, 0), *((-before, -after) for before, after in op.crops)]
    y = window(e, Matrix(code, count, product(shape[1:])), shape, pads)
    return _leave(op, e, y, e.result.type, bias)


@table.op(ops.Pool, why_illegal=_why_not_spatial, prefer=[pooling.pool_3d_as_2d])
def pool(op: ops.Pool, e: DmlEmitter, x: Value) -> Matrix:
    assert not isinstance(op.pads, str)
    result = e.result.type
    image, shape = _image(op, e, x, op.pads, _LOWEST if op.fn == "max" else 0.0)
    function = "max_pool" if op.fn == "max" else "avg_pool"
    lists = {"pool_size": op.window, "stride": op.strides, "padding": (0, 0)}
    code = _call(function, [image], input_shape=shape, **lists)
    y = Matrix(code, shape[0], product(result.shape[1:]))
    if op.fn == "mean" and not op.count_pads and any(map(any, op.pads)):
        space = op.space(x.type)
        ones = Matrix(text.filled("1", 1, product(space)), 1, product(space))
        inside = window(e, ones, space, op.pads).view(1, product(shape[2:]))
        shares = _call(function, [inside], input_shape=(1, 1, *shape[2:]), **lists)
        planes = y.view(shape[0] * shape[1], product(op.space(result)))
        y = e.like(planes, f"{planes} / {shares}")
    return _leave(op, e, y, result, None)


def _call(function: str, operands: Sequence[object], **lists: Sequence[Dim]) -> str:
    named = [f"{key}=[{','.join(map(text.size, sizes))}]" for key, sizes in lists.items()]
    return f"{function}({', '.join([*map(str, operands), *named])})"


def _kernel(e: DmlEmitter, kernel: Value, perm: tuple[int, ...]) -> Matrix:
    weight = kernel.weight.transpose(*perm)
    return e.store(weight.reshape(weight.shape[0], -1), "kernel", (kernel.weight, perm))


def _image(
    op: ops.SpatialOp, e: DmlEmitter, x: Value, pads: Sequence[tuple[int, int]], fill: float
) -> tuple[Matrix, Shape]:
    """The padded, channels-first operand, and its shape."""
    image = e[x] if op.channels_first else permute(e, e[x], x.shape, to_channels_first(4))
    shape = (x.shape[0], op.channels(x.type), *op.space(x.type))
    every = [(0, 0), (0, 0), *pads]
    padded = tuple(dim + sum(pair) for dim, pair in zip(shape, every, strict=True))
    return window(e, image, shape, every, fill).split(padded, 1), padded


def _leave(
    op: ops.SpatialOp, e: DmlEmitter, y: Matrix, result: TensorType, bias: Value | None
) -> Matrix:
    shape = (result.shape[0], op.channels(result), *op.space(result))
    if bias is not None and not is_filled_with(bias, 0):
        y = y.split(shape, 1)
        y = Matrix(f"bias_add({y}, {e.bias(bias, 1)})", y.rows, y.columns)
    return y if op.channels_first else permute(e, y, shape, to_channels_last(4))
