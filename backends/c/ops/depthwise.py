"""Depthwise convolution: by itself, or a few rows at a time with the 1x1 convolution before it."""

from __future__ import annotations

import math

from kcc.backends.c import packing
from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.ops.fusion import Ending, Summing, apply_in_place, summing, take_ending
from kcc.backends.c.ops.products import Packed, multiply
from kcc.backends.c.ops.window import Window, window_of
from kcc.backends.c.tensors import Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import TensorType, static

_CACHED_IMAGE = 1 << 18
"""An image of more floats than this has left the second cache by the time that it is read."""
_LEAST_SIDE = 16
_BAND = 3


def _weights(e: CEmitter, kernel: Value, bias: Value) -> Tensor:
    parts = (kernel.weight, bias.weight)
    return e.store(packing.for_depthwise(*parts), ("depthwise", *parts))


def depthwise(
    e: CEmitter, layer: Summing, s: Window, x: Tensor, kernel: Value, bias: Value
) -> None:
    f, y, epilogue, residual = layer
    if (multiplier := s.channels // x.shape[-1]) > 1:
        x = e.copy_of(x.view((*x.shape, multiplier), (*x.strides, 0)))
    window, w = f.declare("window", s), _weights(e, kernel, bias)
    with f.each(1, y, x, residual) as (result, image, added):
        f.call(
            "depthwise", window, epilogue, 0, s.out_height, s.height, f.out(result), image, w, added
        )


def banded_reader(e: CEmitter, ending: Ending) -> Node | None:
    """Any depthwise convolution that alone reads a result which is too large for the cache."""
    (shape,), graph = e.shapes, e.node.graph
    is_large = (
        len(shape) == 4 and min(shape[1:3]) >= _LEAST_SIDE and math.prod(shape[1:]) > _CACHED_IMAGE
    )
    is_plain = not ending.residual and all(isinstance(x.op, ops.Unary) for x in ending.others)
    if not (is_large and is_plain and graph.has_one_use(e.last_result)):
        return None
    (reader,) = graph.users(e.last_result)
    is_depthwise = isinstance(reader.op, ops.Conv) and reader.op.groups == shape[3]
    return reader if is_depthwise and reader.result.shape[3] == shape[3] else None


def expand_in_bands(
    e: CEmitter, x: Tensor, weights: Packed, ending: Ending, reader: Node
) -> Tensor:
    """Each row of the 1x1 convolution goes into a ring, just before the `reader` needs it."""
    op, (_, kernel, bias), (between,) = reader.op, reader.operands, e.shapes
    assert isinstance(op, ops.Conv)
    y = e.new(static(op.infer(TensorType(between), kernel.type, bias.type).shape))
    s = window_of(op, between, y.shape, kernel.weight.shape[:2], op.dilations)
    held = s.rows_read(_BAND)
    ring, w = e.scratch(held, s.width, s.channels), _weights(e, kernel, bias)
    e.fused.append(reader)
    with summing(e, y, take_ending(e)) as (f, _, epilogue, residual):
        first, window = f.declare("expansion", ending.epilogue), f.declare("window", s)
        needed = f"LESSER(row * {s.stride_down} + {held - s.top}, {s.height})"
        with (
            f.each(1, y, x, residual) as (result, image, added),
            f.block(f"for (int row = 0, ready = 0; row < {s.out_height}; row += {_BAND})"),
        ):
            with f.block(f"for (; ready < {needed}; ready++)"):
                line = ring.at(f"ready % {held}")
                multiply(f, first, line, image.at("ready"), weights, line)
                apply_in_place(e, f, line, ending.others)
            end = f"LESSER(row + {_BAND}, {s.out_height})"
            f.call("depthwise", window, epilogue, "row", end, held, f.out(result), ring, w, added)
    return y
