"""2-D convolution and pooling in DML, whose images are rows in channel, height, width order."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.systemds import text
from kcc.backends.systemds.movement import permute, window
from kcc.backends.systemds.script import Matrix, Script, block, writes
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

_LOWEST = -3.4028234e38


@writes(ops.Conv)
def conv(op: ops.Conv, s: Script, x: Value, kernel: Value, bias: Value) -> Matrix:
    assert not isinstance(op.pads, str)
    height, width, fan_in, filters = fixed(kernel.shape)
    result = op.infer(x.type, kernel.type, bias.type)
    pads = [min(pair) for pair in op.pads]
    uneven = [
        (before - pad, after - pad) for (before, after), pad in zip(op.pads, pads, strict=True)
    ]
    image, (count, channels, *space) = _image(op, s, x, uneven, 0.0)
    weights = _kernel(s, kernel, (3, 2, 0, 1))
    cells = product(op.space(result))

    def call(data: object, taps: object, images: Dim, depth: int, outputs: int) -> str:
        shapes = {"input_shape": (images, depth, *space)}
        shapes["filter_shape"] = (outputs, depth, height, width)
        return _call("conv2d", [data, taps], **shapes, stride=op.strides, padding=pads)

    if op.groups == 1:
        y = Matrix(call(image, weights, count, fan_in, filters), count, filters * cells)
        return _leave(op, s, y, result, bias)
    y = s.let(text.filled("0", count, filters * cells), count, filters * cells, "sum")
    if op.groups == filters == channels:
        # Depthwise. A loop over the window's taps is far shorter than one over the channels.
        planes = s.named(image.view(count * channels, product(space)), "planes")
        s.extra_work.append(count * filters * cells * (height * width) ** 2)
        with s.loop("tap", 1, height * width) as tap:
            shift = call(planes, f"t(seq(1, {height * width})) == {tap}", planes.rows, 1, 1)
            moved = text.filled(shift, y.rows, y.columns)
            term = text.times_channels(moved, f"{weights}[, {tap}]", filters, cells)
            s.line(f"{y} = {y} + {term}")
    else:
        image, share = s.named(image, "image"), filters // op.groups
        with s.loop("group", 1, op.groups) as group:
            part = f"{image}[, {block(group, fan_in * product(space))}]"
            found = call(part, f"{weights}[{block(group, share)}, ]", count, fan_in, share)
            s.line(f"{y}[, {block(group, share * cells)}] = {found}")
    return _leave(op, s, y, result, bias)


@writes(ops.ConvTranspose)
def conv_transpose(
    op: ops.ConvTranspose, s: Script, x: Value, kernel: Value, bias: Value
) -> Matrix:
    *taps, fan_in, filters = fixed(kernel.shape)
    image, (count, _, *space) = _image(op, s, x, [(0, 0)] * 2, 0.0)
    grown = [(n - 1) * step + k for n, step, k in zip(space, op.strides, taps, strict=True)]
    shape = (count, filters, *grown)
    code = _call(
        "conv2d_backward_data",
        [_kernel(s, kernel, (2, 3, 0, 1)), image],
        input_shape=shape,
        filter_shape=(fan_in, filters, *taps),
        stride=op.strides,
        padding=(0, 0),
    )
    pads = [(0, 0), (0, 0), *((-before, -after) for before, after in op.crops)]
    y = window(s, Matrix(code, count, product(shape[1:])), shape, pads)
    return _leave(op, s, y, op.infer(x.type, kernel.type, bias.type), bias)


@writes(ops.Pool)
def pool(op: ops.Pool, s: Script, x: Value) -> Matrix:
    assert not isinstance(op.pads, str)
    result = op.infer(x.type)
    image, shape = _image(op, s, x, op.pads, _LOWEST if op.fn == "max" else 0.0)
    function = "max_pool" if op.fn == "max" else "avg_pool"
    lists = {"pool_size": op.window, "stride": op.strides, "padding": (0, 0)}
    code = _call(function, [image], input_shape=shape, **lists)
    y = Matrix(code, shape[0], product(result.shape[1:]))
    if op.fn == "mean" and not op.count_pads and any(map(any, op.pads)):
        space = op.space(x.type)
        ones = Matrix(text.filled("1", 1, product(space)), 1, product(space))
        inside = window(s, ones, space, op.pads).view(1, product(shape[2:]))
        shares = _call(function, [inside], input_shape=(1, 1, *shape[2:]), **lists)
        planes = y.view(shape[0] * shape[1], product(op.space(result)))
        y = s.like(planes, f"{planes} / {shares}")
    return _leave(op, s, y, result, None)


def _call(function: str, operands: Sequence[object], **lists: Sequence[Dim]) -> str:
    named = [f"{key}=[{','.join(map(text.size, sizes))}]" for key, sizes in lists.items()]
    return f"{function}({', '.join([*map(str, operands), *named])})"


def _kernel(s: Script, kernel: Value, perm: tuple[int, ...]) -> Matrix:
    weight = kernel.weight.transpose(*perm)
    return s.store(weight.reshape(weight.shape[0], -1), "kernel", (kernel.weight, perm))


def _image(
    op: ops.SpatialOp, s: Script, x: Value, pads: Sequence[tuple[int, int]], fill: float
) -> tuple[Matrix, Shape]:
    """The padded, channels-first operand, and its shape."""
    image = s[x] if op.channels_first else permute(s, s[x], x.shape, to_channels_first(4))
    shape = (x.shape[0], op.channels(x.type), *op.space(x.type))
    every = [(0, 0), (0, 0), *pads]
    padded = tuple(dim + sum(pair) for dim, pair in zip(shape, every, strict=True))
    return window(s, image, shape, every, fill).split(padded, 1), padded


def _leave(
    op: ops.SpatialOp, s: Script, y: Matrix, result: TensorType, bias: Value | None
) -> Matrix:
    shape = (result.shape[0], op.channels(result), *op.space(result))
    if bias is not None and not is_filled_with(bias, 0):
        y = y.split(shape, 1)
        y = Matrix(f"bias_add({y}, {s.bias(bias, 1)})", y.rows, y.columns)
    return y if op.channels_first else permute(s, y, shape, to_channels_last(4))
