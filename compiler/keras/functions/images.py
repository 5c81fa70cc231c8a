"""Resizing, cropping and edges of images."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect, static
from kcc.compiler.keras.builders.resizing import METHODS, resize
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.indexing import slice_by_size
from kcc.compiler.keras.functions.movement import flip, pad, rotate, swap_axes
from kcc.compiler.keras.functions.reductions import diff
from kcc.compiler.keras.functions.table import CONSTANTS, define
from kcc.compiler.keras.functions.values import (
    integer,
    number,
    refuse,
    sizes,
    text,
    truth,
)
from kcc.compiler.keras.functions.windows import DEPTHWISE, in_format


def resample(
    c: Context, x: Value, size: Any, method: str, grid: str, antialias: bool = False
) -> Value:
    """Nearest keeps the element type; the other methods give floats."""
    expect(x.rank == 4, f"kcc resizes batches of images, not shape {x.shape}")
    wanted = sizes(size).dims
    multiples = [
        next((n for n in range(1, 65) if before * n == after), 0)
        for before, after in zip(x.shape[1:3], wanted, strict=True)
    ]
    simple = method in ("bilinear", "nearest")
    kind = "linear" if method == "bilinear" else method
    if simple and all(multiples):
        result = c.b.add(ops.Resize(kind, factors=tuple(multiples), grid=grid), c.real(x))
    elif grid == "half_pixel":
        result = resize(c.b, c.real(x), static(wanted), method, antialias=antialias)
    elif simple:
        result = c.b.add(ops.Resize(kind, sizes=static(wanted), grid=grid), c.real(x))
    else:
        refuse(f"kcc does not have TensorFlow 1's {method!r} interpolation")
    return c.b.cast(result, x.type.dtype) if method == "nearest" else result


def legacy_resize(
    method: str, c: Context, x: Any, size: Any, corners: Any, half_pixel: Any = False
) -> Value:
    grid = "corners" if truth(corners) else "half_pixel" if truth(half_pixel) else "asymmetric"
    return resample(c, c.tensor(x), size, method, grid)


def _resize_images(c: Context, x: Any, size: Any, method: Any, corners: Any) -> Value:
    name = ("bilinear", "nearest", "bicubic", "area")[method] if isinstance(method, int) else method
    return legacy_resize(text(name), c, x, size, corners)


def _tf_resize(c: Context, x: Any, size: Any, method: Any, corners: Any, antialias: Any) -> Value:
    version = 1 if corners is not None else 2 if antialias is not None else c.semantics.tensorflow
    if version is None:
        refuse("TensorFlow 1 and 2 resize differently, and this Keras ran on both")
    if version == 1:
        return _resize_images(c, x, size, method, corners)
    return resample(c, c.tensor(x), size, text(method), "half_pixel", truth(antialias))


def _keras_resize(c: Context, x: Value, size: Any, method: Any, antialias: Any) -> Value:
    if x.type.dtype is not DType.FLOAT32:
        refuse("versions of Keras differ on resizing integers; cast them first")
    return resample(c, x, size, text(method), "half_pixel", truth(antialias))


def _enlarge(c: Context, x: Any, rows: Any, columns: Any, data_format: Any, method: Any) -> Any:
    if method != "nearest" and c.semantics.tensorflow is None:
        refuse("TensorFlow 1 and 2 resize differently, and this Keras ran on both")
    expect(method == "nearest" or not c.semantics.theano, "Theano resizes in its own way")
    grid = "asymmetric" if c.semantics.tensorflow == 1 else "half_pixel"

    def enlarged(c: Context, images: Value) -> Value:
        size = sizes([]).part([images.shape[1] * integer(rows), images.shape[2] * integer(columns)])
        return resample(c, images, size, text(method), grid)

    return in_format(enlarged)(c, x, data_format)


def _crop(c: Context, x: Any, top: Any, left: Any, height: Any, width: Any) -> Any:
    return slice_by_size(c, x, [0, top, left, 0], [-1, height, width, -1])


def _pad_image(c: Context, x: Any, top: Any, left: Any, height: Any, width: Any) -> Value:
    rows, columns = static(c.tensor(x).shape[1:3])
    below, right = integer(height) - rows - integer(top), integer(width) - columns - integer(left)
    return pad(c, x, [(0, 0), (top, below), (left, right), (0, 0)])


def _letterbox(c: Context, x: Any, height: Any, width: Any, method: Any, antialias: Any) -> Value:
    """Resizes as far as fits, and pads the rest. TensorFlow works the sizes out in float32."""
    value = c.tensor(x)
    before = np.array(static(value.shape[1:3]), np.float32)
    wanted = np.array([integer(height), integer(width)], np.float32)
    exact = before / (before / wanted).max()
    resized = resample(c, value, exact.astype(int), text(method), "half_pixel", truth(antialias))
    top, left = np.maximum((wanted - exact) // 2, 0).astype(int).tolist()
    return _pad_image(c, resized, top, left, height, width)


def _crop_or_pad(c: Context, image: Any, height: Any, width: Any) -> Value:
    """Keeps the middle of each axis, or puts zeros around it. An odd row or column goes last."""
    value = c.tensor(image)
    for axis, wanted in ((-3, integer(height)), (-2, integer(width))):
        extra = static([value.shape[axis]])[0] - wanted
        before = abs(extra) // 2
        if extra > 0:
            value = c.b.slice(value, axis, before, before + wanted)
        elif extra < 0:
            widths = [(0, 0)] * value.rank
            widths[axis] = before, -extra - before
            value = pad(c, value, widths)
    return value


def _central_crop(c: Context, image: Any, fraction: Any) -> Value:
    expect(0 < number(fraction) <= 1, "the fraction must be above 0, and at most 1")
    sides = static(c.tensor(image).shape[-3:-1])
    return _crop_or_pad(c, image, *(n - 2 * int((n - n * number(fraction)) / 2) for n in sides))


def _gradients(c: Context, image: Any) -> tuple[Value, ...]:
    """The step to the next row, and to the next column. The last one of each gets zeros."""
    value = c.tensor(image)
    expect(value.rank == 4, f"it takes a batch of images, not shape {value.shape}")
    return tuple(
        c.b.pad(diff(c, value, 1, axis), [(0, int(a == axis)) for a in range(4)]) for axis in (1, 2)
    )


def _sobel_edges(c: Context, image: Any) -> Value:
    value = c.real(image)
    down = np.outer([-1, 0, 1], [1, 2, 1])
    kernel = np.tile(np.stack([down, down.T], -1)[:, :, None], (*static(value.shape[-1:]), 1))
    mirrored = pad(c, value, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    edges = DEPTHWISE(c, mirrored, kernel, 1, "valid", None, 1)
    return c.b.reshape(edges, (*value.shape, 2), [value])


_ASPECT = "!preserve_aspect_ratio=False ~name"
define(
    "tf.image.resize",
    f"images size method='bilinear' * align_corners=None antialias=None {_ASPECT}",
    _tf_resize,
)
define(
    "tf.image.resize_images", f"images size method=0 align_corners=False {_ASPECT}", _resize_images
)
for _name, _method in (
    ("bilinear", "bilinear"),
    ("nearest_neighbor", "nearest"),
    ("bicubic", "bicubic"),
):
    define(
        f"tf.image.resize_{_name} raw.Resize{_name.title().replace('_', '')}",
        "images size align_corners=False ~name half_pixel_centers=False",
        partial(legacy_resize, _method),
    )
define(
    "ops.image.resize",
    "images|image size interpolation='bilinear' antialias=False * !crop_to_aspect_ratio=False "
    "!pad_to_aspect_ratio=False ~fill_mode ~fill_value data_format=None",
    in_format(_keras_resize),
)
define(
    "K.resize_images",
    "x height_factor width_factor data_format|dim_ordering interpolation='nearest'",
    _enlarge,
)
define("tf.image.transpose", "image ~name", lambda c, x: swap_axes(c, x, -3, -2))
define("tf.image.flip_left_right", "image", lambda c, x: flip(c, x, -2))
define("tf.image.flip_up_down", "image", lambda c, x: flip(c, x, -3))
define("tf.image.rot90", "image k=1 ~name", lambda c, x, turns: rotate(c, x, turns, (-3, -2)))
define("tf.image.sobel_edges", "image", _sobel_edges)
define("tf.image.image_gradients", "image", _gradients)
define(
    "tf.image.resize_with_pad",
    "image target_height target_width method='bilinear' antialias=False",
    _letterbox,
)
define("tf.image.central_crop", "image central_fraction", _central_crop)
define(
    "tf.image.resize_with_crop_or_pad tf.image.resize_image_with_crop_or_pad",
    "image target_height target_width",
    _crop_or_pad,
)
_BOX = "image offset_height offset_width target_height target_width"
define("tf.image.crop_to_bounding_box", _BOX, _crop)
define("tf.image.pad_to_bounding_box", _BOX, _pad_image)

CONSTANTS.update(
    {f"tf.image.ResizeMethod.{name.upper()}": name for name in METHODS if name != "nearest"}
)
CONSTANTS["tf.image.ResizeMethod.NEAREST_NEIGHBOR"] = "nearest"
