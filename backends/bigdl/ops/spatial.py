"""Convolution, pooling and resizing as modules, which all take channels first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kcc.backends.bigdl.emitter import BigDLEmitter
from kcc.backends.bigdl.modules import Module, Special
from kcc.backends.bigdl.ops.layers import train_apart, with_bias
from kcc.backends.common.checks import pads_as_same, repeats_cells
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import known, static, to_channels_first, to_channels_last
from kcc.passes.decompose.convolution import (
    even_pads,
    pad_before_conv,
    spatial_1d_as_2d,
    transposed_as_conv,
)

table = OpTable()

SAME = -1
"""As every axis's pad: TensorFlow's "same" rule."""

_NO_1D = "BigDL's 1-D modules cannot pad"


def _conv_pads(op: ops.Conv, x: Value, window: Sequence[int]) -> list[int] | None:
    """The module's pad for each axis, or None if it cannot pad this way."""
    if (even := even_pads(op)) is not None:
        return even
    return _same(op, x, window) if max(op.dilations) == 1 else None


def _pool_pads(op: ops.Pool, x: Value) -> list[int] | None:
    if len(op.window) == 3:
        return [0, 0, 0] if even_pads(op) == [0, 0, 0] else None
    even = even_pads(op)
    if even is not None and all(
        2 * pad <= k and (not isinstance(size, int) or size >= k - pad)
        for pad, k, size in zip(even, op.window, op.space(x.type), strict=True)
    ):
        return even
    return None if op.fn == "mean" and op.count_pads else _same(op, x, op.window)


def _why_not_conv(op: ops.Conv, query: Query, x: Value, kernel: Value, bias: Value) -> str | None:
    is_dilated = max(op.dilations) > 1
    if query.settings.train and is_dilated and train_apart(kernel, bias):
        return "BigDL's dilated convolution always has a bias, which would train with the kernel"
    if x.rank == 3:
        return _NO_1D
    if _conv_pads(op, x, static(kernel.shape[:-2])) is None:
        return "BigDL cannot pad a convolution this way"
    if is_dilated and (op.groups > 1 or x.rank == 5):
        return "BigDL dilates only 2-D convolutions without groups"
    if op.groups > 1 and x.rank == 5:
        return "BigDL has no groups in 3-D convolutions"
    return None


@table.op(ops.Conv, why_illegal=_why_not_conv, prefer=[spatial_1d_as_2d, pad_before_conv])
def conv(op: ops.Conv, e: BigDLEmitter, x: Value, kernel: Value, bias: Value) -> Module:
    *window, fan_in, filters = static(kernel.shape)
    pads = _conv_pads(op, x, window) or ()
    attributes: dict[str, Any] = {"nInputPlane": fan_in * op.groups, "nOutputPlane": filters}
    attributes |= _named("pad", pads)
    weight = kernel.weight.transpose(kernel.rank - 1, kernel.rank - 2, *range(len(window)))
    source = _channels_first(op, e, x)

    def build(own_bias: bool) -> Module:
        if len(window) == 3:
            kind = "VolumetricConvolution"
            own = {**_named("k", window), **_named("d", op.strides), "withBias": own_bias}
        elif max(op.dilations) > 1:
            kind = "SpatialDilatedConvolution"
            own = _named("k", window) | _named("d", op.strides) | _named("dilation", op.dilations)
        else:
            kind = "SpatialConvolution"
            own = _named("kernel", window) | _named("stride", op.strides)
            own |= {"nGroup": op.groups, "withBias": own_bias}
        biases = [bias.weight] * own_bias
        module = e.module(kind, weight, *biases, **attributes, **own)
        return e.attach(e.holding(module, kernel.weight, *biases), source)

    if max(op.dilations) > 1:  # that module always has a bias
        return _in_op_layout(op, e, build(True), x.rank)
    y = with_bias(e, bias, 1, x.rank, build, train_apart(kernel, bias))
    return _in_op_layout(op, e, y, x.rank)


def _why_not_transposed(
    op: ops.ConvTranspose, query: Query, x: Value, kernel: Value, bias: Value
) -> str | None:
    if x.rank == 3:
        return _NO_1D
    axes = zip(op.crops, op.strides, strict=True)
    fits = all(before >= 0 and -after < step for (before, after), step in axes)
    pointwise = kernel.shape[:2] == op.strides == (1, 1)
    if x.rank == 5 or pointwise or max(op.dilations) > 1 or not fits:
        return "BigDL's transposed convolution lacks this form, or gets it wrong"
    return None


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_transposed,
    prefer=[spatial_1d_as_2d, transposed_as_conv],
)
def conv_transpose(
    op: ops.ConvTranspose, e: BigDLEmitter, x: Value, kernel: Value, bias: Value
) -> Module:
    height, width, fan_in, filters = static(kernel.shape)
    extra = [max(-after, 0) for _, after in op.crops]
    sizes = [fan_in, filters, width, height, *op.strides[::-1], 0, 0, *extra[::-1], 1]

    def build(own_bias: bool) -> Module:
        biases = [bias.weight] * own_bias
        module = e.module(
            "SpatialFullConvolution",
            kernel.weight.transpose(2, 3, 0, 1),
            *biases,
            intParams=sizes,
            noBias=not own_bias,
            wRegularizer=Special.NO_REGULARIZER,
            bRegularizer=Special.NO_REGULARIZER,
        )
        return e.attach(e.holding(module, kernel.weight, *biases), _channels_first(op, e, x))

    # The module never clears its bias's gradient between steps.
    y = with_bias(e, bias, 1, x.rank, build, apart=True)
    for axis, (before, after) in enumerate(op.crops, 2):
        if before or after > 0:
            y = e.narrow(y, axis, before, -1 - max(after, 0))
    return _in_op_layout(op, e, y, x.rank)


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if x.rank == 3:
        return _NO_1D
    return "BigDL cannot pad a pool this way" if _pool_pads(op, x) is None else None


@table.op(ops.Pool, why_illegal=_why_not_pool)
def pool(op: ops.Pool, e: BigDLEmitter, x: Value) -> Module:
    attributes: dict[str, Any] = _named("k", op.window) | _named("d", op.strides)
    attributes |= _named("pad", _pool_pads(op, x) or ())
    if op.fn == "mean":
        attributes["countIncludePad"] = op.count_pads
    elif x.rank == 4:
        attributes["ceil_mode"] = False
    else:
        attributes |= {"ceilMode": False, "indices": Special.EMPTY_TENSOR}
    kind = ("Spatial" if x.rank == 4 else "Volumetric") + ("Max" if op.fn == "max" else "Average")
    return _in_op_layout(
        op, e, e.add(f"{kind}Pooling", _channels_first(op, e, x), **attributes), x.rank
    )


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    sized = known(op.space(op.infer(x.type))) is not None
    blends = op.method == "linear" and op.grid != "half_pixel" and sized
    if x.rank != 4 or not (repeats_cells(op) or blends):
        return "BigDL cannot resize this way, unless --input-shape gives the sizes"
    return None


@table.op(ops.Resize, why_illegal=_why_not_resize, prefer=[spatial_1d_as_2d])
def resize(op: ops.Resize, e: BigDLEmitter, x: Value) -> Module:
    if op.method == "nearest":
        y = e.add("UpSampling2D", _channels_first(op, e, x), size=list(op.factors or ()))
    else:
        height, width = static(op.space(op.infer(x.type)))
        y = e.add(
            "ResizeBilinear",
            _channels_first(op, e, x),
            outputHeight=height,
            outputWidth=width,
            alignCorners=op.grid == "corners",
        )
    return _in_op_layout(op, e, y, x.rank)


def _same(op: ops.Conv | ops.Pool, x: Value, window: Sequence[int]) -> list[int] | None:
    return [SAME] * len(window) if pads_as_same(op, op.space(x.type), window) else None


def _named(prefix: str, sizes: Sequence[int]) -> dict[str, Any]:
    """An attribute for each axis, such as kH and kW."""
    return {prefix + axis: size for axis, size in zip("THW"[-len(sizes) :], sizes, strict=True)}


def _channels_first(op: ops.SpatialOp, e: BigDLEmitter, x: Value) -> Module:
    return e[x] if op.channels_first else e.transpose(e[x], to_channels_first(x.rank))


def _in_op_layout(op: ops.SpatialOp, e: BigDLEmitter, y: Module, rank: int) -> Module:
    return y if op.channels_first else e.transpose(y, to_channels_last(rank))
