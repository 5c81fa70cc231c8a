"""Reshapes and transposes, merged with those that come just before them."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.common.shapes import reshape_sizes
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, Shape

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def transpose(e: OnnxEmitter, source: Tensor | Value, perm: Sequence[int]) -> Tensor:
    x = e[source]
    if (call := x.call) and call.op_type == "Transpose" and call.inputs[0]:
        x, perm = call.inputs[0], [call.attributes["perm"][axis] for axis in perm]
    if list(perm) == sorted(perm):
        return x
    if x.shape is None:
        return e.add("Transpose", x, perm=tuple(perm))
    shape = tuple(x.shape[axis] for axis in perm)
    moved = [axis for axis in perm if x.shape[axis] != 1]
    y = reshape(e, x, shape) if moved == sorted(moved) else None
    return shaped(y or e.add("Transpose", x, perm=tuple(perm)), shape)


def reshape(e: OnnxEmitter, source: Tensor | Value, shape: Sequence[Dim]) -> Tensor | None:
    """One node at most, or None if the sizes would have to be computed at run time."""
    x, wanted = e[source], tuple(shape)
    origin = x
    while origin.call and origin.call.op_type in _RESHAPES and origin.call.inputs[0]:
        origin = origin.call.inputs[0]
    for candidate in (origin, x):
        if y := _reshape(e, candidate, wanted):
            return shaped(y, wanted)
    return None


def squeeze(e: OnnxEmitter, x: Tensor | Value, *axes: int) -> Tensor:
    y = e.with_axes("Squeeze", x, axes)
    e.once(("unsqueezed", y, axes), lambda: e[x])
    return y


def unsqueeze(e: OnnxEmitter, x: Tensor | Value, *axes: int) -> Tensor:
    """It undoes a `squeeze` of the same axes, as from an encoder's state to a decoder's."""
    return e.once(("unsqueezed", e[x], axes), lambda: e.with_axes("Unsqueeze", x, axes))


def shaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    x.shape = tuple(shape)
    return x


def size_of(e: OnnxEmitter, x: Tensor | Value, axes: Sequence[int]) -> Tensor:
    """A vector of the sizes of these axes, found at run time."""
    return e.add("Gather", e.add("Shape", x), e.ints(axes))


def _reshape(e: OnnxEmitter, x: Tensor, shape: Shape) -> Tensor | None:
    before = x.shape or ()
    if x.shape == shape:
        return x
    if len(shape) == 2 and len(before) > 2 and shape[0] == before[0]:
        return e.add("Flatten", x)
    if (sizes := reshape_sizes(before, shape, prefer_copy=False)) is not None:
        return e.add("Reshape", x, e.ints(sizes))
    if axes := _added_ones(before, shape):
        return unsqueeze(e, x, *axes)
    if axes := _added_ones(shape, before):
        return squeeze(e, x, *axes)
    return None


def _added_ones(short: Shape, long: Shape) -> list[int]:
    """The axes of size 1 whose removal turns `long` into `short`, if there are such."""
    axes: list[int] = []
    for axis, dim in enumerate(long):
        position = axis - len(axes)
        if short[position : position + 1] != (dim,):
            if dim != 1:
                return []
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else []
