"""Image resizing, as TensorFlow 2's `tf.image.resize` means it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import DynamicSizeError, TypeRuleError, UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType, known
from kcc.compiler.ir.weights import Weight

_BICUBIC_TABLE_STEPS = 1024


def _lanczos(radius: int, x: Array) -> Array:
    return np.where(x <= radius, np.sinc(x) * np.sinc(x / radius), 0)


def _cubic(near: Sequence[float], far: Sequence[float], x: Array) -> Array:
    return np.where(x < 1, np.polyval(near, x), np.where(x < 2, np.polyval(far, x), 0))


_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda x: np.maximum(1 - x, 0),
    "bicubic": partial(_cubic, (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)),
    "mitchellcubic": partial(_cubic, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)),
    "gaussian": lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0),
    "lanczos3": partial(_lanczos, 3),
    "lanczos5": partial(_lanczos, 5),
}
METHODS = ("nearest", "area", *_KERNELS)


def resize(
    b: Builder,
    x: Value,
    size: Sequence[int],
    method: str,
    *,
    antialias: bool = False,
    channels_first: bool = False,
) -> Value:
    """A batch of images at another size, as floats. `method` is one of `METHODS`."""
    if method not in METHODS:
        raise UnsupportedError(f"kcc does not know the interpolation {method!r}")
    if x.rank != len(size) + 2 or min(size) < 1:
        raise TypeRuleError(f"cannot resize shape {x.shape} to {tuple(size)}")
    x = b.cast(x, DType.FLOAT32)
    axes = ops.SpatialOp(channels_first=channels_first).spatial_axes(x.rank)
    space = known(x.shape[axis] for axis in axes)
    may_shrink = space is None or any(n > m for n, m in zip(space, size, strict=True))
    if method == "nearest" or (method == "bilinear" and not (antialias and may_shrink)):
        return _interpolate(b, x, space, tuple(size), method, channels_first)
    if space is None:
        raise DynamicSizeError(f"{method} resizing needs a known size")
    for axis, before, after in zip(axes, space, size, strict=True):
        make = partial(_resampling_matrix, before, after, method, antialias)
        mixed = b.linear(b.move_axis(x, axis, -1), Weight.synthetic((before, after), make))
        x = b.move_axis(mixed, -1, axis)
    return x


def _interpolate(
    b: Builder,
    x: Value,
    space: tuple[int, ...] | None,
    size: tuple[int, ...],
    method: str,
    channels_first: bool,
) -> Value:
    if space == size:
        return x
    method = "linear" if method == "bilinear" else method
    if space and all(after % before == 0 for before, after in zip(space, size, strict=True)):
        factors = tuple(after // before for before, after in zip(space, size, strict=True))
        return b.add(ops.Resize(method, factors=factors, channels_first=channels_first), x)
    return b.add(ops.Resize(method, sizes=size, channels_first=channels_first), x)


def _resampling_matrix(before: int, after: int, method: str, antialias: bool) -> Array:
    # Positions are float32 and computed in TensorFlow's order, which decides cells on an edge.
    cells = np.arange(before, dtype=np.float32)[:, None]
    centres = np.arange(after, dtype=np.float32) + np.float32(0.5)
    step = np.float32(before) / np.float32(after)
    if method == "area":
        edges = np.arange(after + 1) * before / after
        shares = np.maximum(np.minimum(cells + 1, edges[1:]) - np.maximum(cells, edges[:-1]), 0)
    elif method == "bicubic" and not antialias:
        at = (centres * step - np.float32(0.5)).astype(np.float64)
        at = np.rint(at * _BICUBIC_TABLE_STEPS) / _BICUBIC_TABLE_STEPS
        shares = _KERNELS[method](np.abs(cells - at))
    else:
        step = np.float32(1) / (np.float32(after) / np.float32(before))
        shrink = np.float32(1) / max(step, np.float32(1)) if antialias else np.float32(1)
        shares = _KERNELS[method](np.abs((cells + np.float32(0.5) - centres * step) * shrink))
    return np.asarray(shares / shares.sum(0))
