"""Writes convolutions, pools and resizing. All are channels-last by now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kcc.backends.common.checks import pads_as_same, repeats_cells, skips_cells
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_batch
from kcc.backends.tflite.emitter import TfliteEmitter
from kcc.backends.tflite.micro import why_not_for_micro
from kcc.backends.tflite.ops.checks import FUSED, why_not_fused
from kcc.backends.tflite.rewrites import zeros_before_max_pool
from kcc.backends.tflite.schema import SAME, VALID, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import known
from kcc.compiler.ops.spatial import dilated
from kcc.passes.decompose import convolution
from kcc.passes.decompose.conv3d import conv_3d_as_2d
from kcc.passes.decompose.convolution import is_padded, spatial_1d_as_2d
from kcc.passes.decompose.pooling import pool_3d_as_2d
from kcc.passes.decompose.subpixel import (
    DepthToSpace,
    has_subpixel_form,
    transposed_as_subpixel_conv,
)

table = OpTable()

_ODD_PADDING = 'its padding is "same" or "valid"'


def _by_axis(**fields: Sequence[int]) -> dict[str, Any]:
    """`stride=(1, 2)` -> `stride_h=1, stride_w=2`."""
    return {
        f"{name}_{axis}": size
        for name, sizes in fields.items()
        for axis, size in zip("whd", reversed(sizes), strict=False)
    }


def _padding(op: ops.Conv | ops.Pool, x: Value, extents: Sequence[int]) -> int | None:
    if not is_padded(op):
        return VALID
    return SAME if pads_as_same(op, op.space(x.type), extents) else None


def _conv_padding(op: ops.Conv, x: Value, kernel: Value) -> int | None:
    return _padding(op, x, dilated(kernel.weight.shape[:-2], op.dilations))


def _why_not_conv(op: ops.Conv, query: Query, x: Value, kernel: Value, bias: Value) -> str | None:
    if x.rank == 3:
        return "it has no 1-D convolution"
    if x.rank == 5 and op.groups > 1:
        return "its 3-D convolution has no groups"
    if _conv_padding(op, x, kernel) is None:
        return _ODD_PADDING
    micro = why_not_for_micro(query, "CONV_3D") if x.rank == 5 else None
    return micro or why_not_fused(op.activation)


@table.op(
    ops.Conv,
    why_illegal=_why_not_conv,
    prefer=[spatial_1d_as_2d, conv_3d_as_2d, convolution.pad_before_conv],
)
def conv(op: ops.Conv, e: TfliteEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    options = _by_axis(stride=op.strides, dilation=op.dilations)
    options |= {"padding": _conv_padding(op, x, kernel), "activation": FUSED[op.activation]}
    if x.rank == 5:
        return e.add("CONV_3D", x, kernel, bias, **options)
    height, width, fan_in, filters = kernel.weight.shape
    if fan_in == 1 < op.groups:
        taps, multiplier = kernel.weight.reshape(1, height, width, filters), filters // op.groups
        return e.add("DEPTHWISE_CONV_2D", x, taps, bias, multiplier=multiplier, **options)
    return e.add("CONV_2D", x, kernel.weight.transpose(3, 0, 1, 2), bias, **options)


def _transposed_padding(op: ops.ConvTranspose, kernel: Value) -> int | None:
    """The padding of the convolution that would bring the result back to the operand's size."""
    axes = list(zip(op.crops, kernel.weight.shape, op.strides, strict=False))
    if all(before == 0 and -stride < after <= 0 for (before, after), _, stride in axes):
        return VALID
    is_same = all(k >= s and crop == ((k - s) // 2, (k - s + 1) // 2) for crop, k, s in axes)
    return SAME if is_same else None


def _suits_subpixels(node: Node) -> bool:
    op = node.op
    assert isinstance(op, ops.ConvTranspose)
    return len(set(op.strides)) == 1 and has_subpixel_form(op, node.operands[1])


def _has_no_strides(node: Node) -> bool:
    return isinstance(node.op, ops.ConvTranspose) and max(node.op.strides) == 1


def _why_not_transposed(
    op: ops.ConvTranspose, query: Query, x: Value, kernel: Value, bias: Value
) -> str | None:
    if x.rank == 3 or max(op.dilations) > 1 or max(op.strides) == 1:
        return "its transposed convolution is 2-D or 3-D, with strides and no dilation"
    if not known(with_batch(x.shape, query.settings.batch_size)) and _suits_subpixels(query.node):
        return "XNNPACK takes no transposed convolution of open sizes"
    if _transposed_padding(op, kernel) is None:
        return _ODD_PADDING
    micro = why_not_for_micro(query, "CONV_3D_TRANSPOSE") if x.rank == 5 else None
    return micro or (None if op.activation == ops.LINEAR else "it takes no activation")


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_transposed,
    prefer=[
        convolution.transposed_as_conv.when(_has_no_strides),
        transposed_as_subpixel_conv.when(_suits_subpixels),
        spatial_1d_as_2d,
        convolution.spread_dilation,
        convolution.crop_after_transposed,
        convolution.transposed_as_conv,
    ],
)
def conv_transpose(
    op: ops.ConvTranspose, e: TfliteEmitter, x: Value, kernel: Value, bias: Value
) -> Tensor:
    sizes = e.sizes(e.result.shape, [x])
    options = _by_axis(stride=op.strides)
    options["padding"] = _transposed_padding(op, kernel)
    if x.rank == 5:
        taps = kernel.weight.transpose(0, 1, 2, 4, 3)
        return e.add("CONV_3D_TRANSPOSE", sizes, taps, x, bias, **options)
    return e.add("TRANSPOSE_CONV", sizes, kernel.weight.transpose(3, 0, 1, 2), x, bias, **options)


def _why_not_depth_to_space(op: DepthToSpace, query: Query, x: Value) -> str | None:
    return None if x.rank < 5 and len(set(op.block)) == 1 else "its blocks are squares"


@table.op(DepthToSpace, why_illegal=_why_not_depth_to_space)
def depth_to_space(op: DepthToSpace, e: TfliteEmitter, x: Value) -> Tensor:
    if x.rank == 3:
        return e.reshape(x, e.result.shape)
    return e.add("DEPTH_TO_SPACE", x, block=op.block[0])


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if x.rank != 4:
        return "its pools are 2-D"
    padding = _padding(op, x, op.window)
    if padding is None or (padding == SAME and op.fn == "mean" and op.count_pads):
        return _ODD_PADDING
    skips = skips_cells(op.window, op.strides)
    if skips and op.fn == "mean" and padding == VALID and isinstance(op.channels(x.type), int):
        return "XNNPACK takes no pool that skips cells"
    return None


@table.op(
    ops.Pool,
    why_illegal=_why_not_pool,
    prefer=[spatial_1d_as_2d, pool_3d_as_2d, zeros_before_max_pool],
)
def pool(op: ops.Pool, e: TfliteEmitter, x: Value) -> Tensor:
    kind = "MAX_POOL_2D" if op.fn == "max" else "AVERAGE_POOL_2D"
    options = _by_axis(stride=op.strides, window=op.window)
    return e.add(kind, x, padding=_padding(op, x, op.window), **options)


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    return None if x.rank == 4 else "it resizes only in 2-D"


@table.op(ops.Resize, why_illegal=_why_not_resize, prefer=[spatial_1d_as_2d])
def resize(op: ops.Resize, e: TfliteEmitter, x: Value) -> Tensor:
    grid = op.grid
    if op.factors and repeats_cells(op):
        # Both grids repeat cells. The first needs no newer version, but rounds 3 * (1 / 3) down.
        grid = "asymmetric" if all(n.bit_count() == 1 for n in op.factors) else "half_pixel"
    kind = "RESIZE_BILINEAR" if op.method == "linear" else "RESIZE_NEAREST_NEIGHBOR"
    sizes = e.sizes(e.result.shape[1:3], [x])
    return e.add(kind, x, sizes, corners=grid == "corners", half_pixel=grid == "half_pixel")
