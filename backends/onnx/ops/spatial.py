"""Writes convolutions, pools and resizes, which ONNX has channels-first only."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from kcc.backends.common.checks import has_window_in_padding, skips_cells
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops import int8
from kcc.backends.onnx.ops.checks import is_portable, needs_opset
from kcc.backends.onnx.ops.movement import flat_pads
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.traits import Elementwise
from kcc.compiler.ir.types import known, static, to_channels_first, to_channels_last
from kcc.compiler.ops.spatial import dilated
from kcc.passes.decompose import convolution, pooling

table = OpTable()

_COORDINATES = {"half_pixel": "half_pixel", "asymmetric": "asymmetric", "corners": "align_corners"}


def _enter(op: ops.SpatialOp, e: OnnxEmitter, x: Value) -> Tensor:
    """The operand, channels-first. Ops in the body of a Loop still have Keras's layout."""
    return e[x] if op.channels_first else views.transpose(e, x, to_channels_first(x.rank))


def _leave(op: ops.SpatialOp, e: OnnxEmitter, y: Tensor) -> Tensor:
    return y if op.channels_first else views.transpose(e, y, to_channels_last(e.result.rank))


def _unless_all(default: int, numbers: Sequence[int]) -> tuple[int, ...] | None:
    return None if set(numbers) == {default} else tuple(numbers)


def _needs_computed_pads(op: ops.Conv | ops.Pool, window: Sequence[int]) -> bool:
    """Whether it has "same" padding of a kind that ONNX Runtime's `auto_pad` gets wrong."""
    is_dilated = isinstance(op, ops.Conv) and max(op.dilations) > 1
    counts_pads = isinstance(op, ops.Pool) and op.count_pads
    return op.pads == "same" and (is_dilated or counts_pads or skips_cells(window, op.strides))


def _pad_same(
    e: OnnxEmitter, x: Tensor, extents: Sequence[int], strides: Sequence[int], fill: float
) -> Tensor:
    """Each axis of size n gets `max(extent - 1 - (n - 1) % stride, 0)` cells, most at its end."""
    last = e.add("Sub", e.add("Shape", x), e.ints([1]))
    past_stride = e.add("Mod", last, e.ints([1, 1, *strides]))
    total = e.add("Sub", e.ints([0, 0, *(extent - 1 for extent in extents)]), past_stride)
    total = e.add("Max", total, e.ints([0]))
    before = e.add("Div", total, e.ints([2]))
    return e.add("Pad", x, e.add("Concat", before, e.add("Sub", total, before), axis=0), fill)


def _padding(pads: ops.Pads | str) -> dict[str, object]:
    if isinstance(pads, str):
        return {"auto_pad": "SAME_UPPER"}
    return {"pads": _unless_all(0, flat_pads(pads))}


def _why_not_pads(op: ops.Conv | ops.Pool, query: Query, window: Sequence[int]) -> str | None:
    if _needs_computed_pads(op, window):
        return needs_opset(query, 12, "this 'same' padding of an unknown size")
    match op.pads:
        case ((before, after),) if before != after and is_portable(query):
            return "OpenCV pads both ends of a sequence alike"
    return None


@table.op(
    ops.Conv,
    why_illegal=lambda op, query, x, kernel, _: _why_not_pads(op, query, kernel.shape[:-2]),
    prefer=[convolution.pad_before_conv],
    avoid=[convolution.spread_dilation],  # a newer opset is better than a far larger kernel
)
def conv(op: ops.Conv, e: OnnxEmitter, x: Value, kernel: Value, bias: Value) -> Tensor:
    window = static(kernel.shape)[:-2]
    image, padding = _enter(op, e, x), _padding(op.pads)
    if _needs_computed_pads(op, window):
        image, padding = _pad_same(e, image, dilated(window, op.dilations), op.strides, 0.0), {}
    perm = (len(window) + 1, len(window), *range(len(window)))
    weights = int8.kernel_and_bias(e, kernel, bias, perm)
    y = e.add(
        "Conv",
        image,
        *(weights or (e.constant(kernel, perm=perm), e.unless_zero(bias))),
        kernel_shape=window,
        strides=op.strides,
        dilations=_unless_all(1, op.dilations),
        group=op.groups if op.groups > 1 else None,
        **padding,
    )
    return _leave(op, e, y)


def _why_not_conv_transpose(op: ops.ConvTranspose, query: Query, *_: Value) -> str | None:
    if is_portable(query) and max(op.dilations) > 1:
        return "Sentis can ignore the dilation of a transposed convolution"
    if is_portable(query) and any(max(a, 0) != max(z, 0) for a, z in op.crops):
        return "OpenCV crops both ends of a transposed convolution alike"
    if any(a < 0 or -z >= stride for (a, z), stride in zip(op.crops, op.strides, strict=True)):
        return "it has no transposed convolution that adds this many cells"
    return None


@table.op(
    ops.ConvTranspose,
    why_illegal=_why_not_conv_transpose,
    prefer=[convolution.crop_after_transposed, convolution.spread_dilation],
)
def conv_transpose(op: ops.ConvTranspose, e: OnnxEmitter, x: Value, *weights: Value) -> Tensor:
    kernel, bias = weights
    window = static(kernel.shape)[:-2]
    crops = tuple((max(before, 0), max(after, 0)) for before, after in op.crops)
    y = e.add(
        "ConvTranspose",
        _enter(op, e, x),
        e.constant(kernel, perm=(len(window), len(window) + 1, *range(len(window)))),
        e.unless_zero(bias),
        kernel_shape=window,
        strides=op.strides,
        dilations=_unless_all(1, op.dilations),
        output_padding=_unless_all(0, [max(-after, 0) for _, after in op.crops]),
        **_padding(crops),
    )
    return _leave(op, e, y)


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if has_window_in_padding(op):
        return "it has no pool with padding as large as its window"
    if op.fn == "mean" and op.count_pads and op.pads != "same" and convolution.is_padded(op):
        return "Sentis has no mean that counts its padding"
    if op.fn == "mean" and not op.count_pads and _needs_computed_pads(op, op.window):
        return "it has no mean that leaves this padding out"
    return _why_not_pads(op, query, op.window)


@table.op(
    ops.Pool,
    why_illegal=_why_not_pool,
    prefer=[pooling.mean_counting_pads, pooling.pad_before_pool],
)
def pool(op: ops.Pool, e: OnnxEmitter, x: Value) -> Tensor:
    kind = "MaxPool" if op.fn == "max" else "AveragePool"
    image, padding = _enter(op, e, x), _padding(op.pads)
    if _needs_computed_pads(op, op.window):
        fill = -math.inf if op.fn == "max" else 0.0
        image, padding = _pad_same(e, image, op.window, op.strides, fill), {}
    return _leave(op, e, e.add(kind, image, kernel_shape=op.window, strides=op.strides, **padding))


def _resize_scales(op: ops.Resize, x: Value) -> list[float] | None:
    """The ratio of sizes along each spatial axis, if float32 holds them all exactly."""
    if op.factors:
        return [float(factor) for factor in op.factors]
    before = known(op.space(x.type))
    if before is None:
        return None
    ratios = [Fraction(new, old) for new, old in zip(op.sizes or (), before, strict=True)]
    exact = all(Fraction(float(np.float32(float(ratio)))) == ratio for ratio in ratios)
    return [float(ratio) for ratio in ratios] if exact else None


def _resize_grid(op: ops.Resize, x: Value) -> str:
    """Repeating cells is the same on two grids, and runtimes do it best on the asymmetric one."""
    scales = _resize_scales(op, x)
    repeats = op.method == "nearest" and scales and all(scale.is_integer() for scale in scales)
    return "asymmetric" if repeats and op.grid == "half_pixel" else op.grid


def _why_not_resize(op: ops.Resize, query: Query, x: Value) -> str | None:
    scales = _resize_scales(op, x)
    if op.method == "nearest" and known(op.space(x.type)) and (op.grid == "corners" or not scales):
        return "it has no Resize that is sure to round to the same cells as Keras"
    if not scales or min(scales) < 1 or _resize_grid(op, x) != "asymmetric":
        return needs_opset(query, 11, "this resizing")
    return None


def _follows_turn(op: ops.Resize, x: Value) -> bool:
    """Whether the operand that ONNX gets was last transposed to channels last.

    ONNX Runtime would move that transpose past a linear Resize, and then refuse the axes that it
    has to scale. Between layers of one layout, no such transpose arises.
    """
    pending = {(x, tuple(range(4)) if op.channels_first else to_channels_first(4))}
    seen = set(pending)
    while pending:
        y, perm = pending.pop()
        if perm == to_channels_last(4):
            return True
        if isinstance(y.op, ops.Transpose):
            perm = tuple(y.op.perm[axis] for axis in perm)
        elif not isinstance(y.op, Elementwise | ops.Pad | ops.Slice | ops.Concat):
            continue
        pending |= {(source, perm) for source in y.node.operands} - seen
        seen |= pending
    return False


@table.op(ops.Resize, why_illegal=_why_not_resize)
def resize(op: ops.Resize, e: OnnxEmitter, x: Value) -> Tensor:
    image, ratios, grid = _enter(op, e, x), _resize_scales(op, x), _resize_grid(op, x)
    if op.method == "linear" and x.rank == 4 and _follows_turn(op, x):
        image = e.add("Reshape", image, e.ints([0] * 4))  # no transpose is moved past this
    scales = e.literal([1, 1, *ratios], np.float32) if ratios else None
    if e.opset < 11:
        kind = "Upsample" if e.opset == 9 else "Resize"
        return _leave(op, e, e.add(kind, image, scales, mode=op.method))
    sizes = None
    if scales is None:
        sizes = e.add("Concat", views.size_of(e, image, (0, 1)), e.ints(op.sizes or ()), axis=0)
    absent = e.literal([], np.float32) if e.opset < 13 else None
    rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
    y = e.add(
        "Resize",
        *(image, absent, scales or absent, sizes),
        mode=op.method,
        coordinate_transformation_mode=_COORDINATES[grid],
        nearest_mode=rounding if op.method == "nearest" else None,
    )
    return _leave(op, e, y)
