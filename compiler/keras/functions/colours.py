"""The colours and the brightness of images."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect
from kcc.compiler.keras.functions.arithmetic import binary, cast
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import tile
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.windows import in_format

# One row for each channel of the result.
_MIXTURES = {
    "rgb_to_grayscale": [(0.2989, 0.587, 0.114)],
    "rgb_to_yuv": [
        (0.299, 0.587, 0.114),
        (-0.14714119, -0.28886916, 0.43601035),
        (0.61497538, -0.51496512, -0.10001026),
    ],
    "yuv_to_rgb": [(1, 0, 1.13988303), (1, -0.394642334, -0.58062185), (1, 2.03206185, 0)],
    "rgb_to_yiq": [
        (0.299, 0.587, 0.114),
        (0.59590059, -0.27455667, -0.32134392),
        (0.2115, -0.52273617, 0.31119955),
    ],
    "yiq_to_rgb": [
        (1, 0.95598634, 0.6208248),
        (1, -0.27201283, -0.64720424),
        (1, -1.10674021, 1.70423049),
    ],
}


def _floats(c: Context, image: Any) -> Value:
    """TensorFlow would scale integers to [0, 1] and back, and round them."""
    value = c.tensor(image)
    expect(value.type.dtype is DType.FLOAT32, "kcc changes the colours only of float images")
    return value


def _channels(c: Context, image: Any) -> list[Value]:
    value = _floats(c, image)
    expect(value.shape[-1] == 3, f"an image of shape {value.shape} does not have 3 channels")
    return c.b.split(value, -1, 3)


def _mixed(name: str, c: Context, image: Any) -> Value:
    return c.b.linear(_floats(c, image), c.real(np.array(_MIXTURES[name], np.float32).T))


def _rgb_to_hsv(c: Context, image: Any) -> Value:
    b, (red, green, blue) = c.b, _channels(c, image)
    top = b.binary("max", b.binary("max", red, green), blue)
    chroma = b.minus(top, b.binary("min", b.binary("min", red, green), blue))

    def share(part: Value, whole: Value) -> Value:
        is_there = b.binary("greater", whole, 0.0)
        return b.where(is_there, b.divide(part, b.where(is_there, whole, 1.0)), 0.0)

    # The hue goes round in sixths, from the angle of the brightest channel.
    turn = b.plus(b.minus(red, green), b.times(chroma, 4.0))
    turn = b.where(
        b.binary("equal", green, top), b.plus(b.minus(blue, red), b.times(chroma, 2.0)), turn
    )
    turn = b.where(b.binary("equal", red, top), b.minus(green, blue), turn)
    hue = b.divide(share(turn, chroma), 6.0)
    hue = b.where(b.binary("less", hue, 0.0), b.plus(hue, 1.0), hue)
    return b.concat([hue, share(chroma, top), top], -1)


def _hsv_to_rgb(c: Context, image: Any) -> Value:
    b, (hue, saturation, top) = c.b, _channels(c, image)
    distance = b.unary("abs", b.minus(b.times(hue, 6.0), c.real([3, 2, 4])))
    ramp = b.plus(b.times(distance, c.real([1, -1, -1])), c.real([-1, 2, 2]))
    pure = b.unary("clip", ramp, 0.0, 1.0)
    return b.times(b.plus(b.minus(1.0, saturation), b.times(saturation, pure)), top)


def _adjust_contrast(c: Context, image: Any, factor: Any) -> Value:
    value = _floats(c, image)
    mean = c.b.reduce("mean", value, [-3, -2], keepdims=True)
    return c.b.plus(c.b.times(c.b.minus(value, mean), c.real(factor)), mean)


def _adjust_brightness(c: Context, image: Any, delta: Any) -> Any:
    return binary("add", c, _floats(c, image), delta)


def _adjust_gamma(c: Context, image: Any, gamma: Any, gain: Any) -> Any:
    return binary("mul", c, binary("pow", c, _floats(c, image), gamma), gain)


def _convert_image(c: Context, image: Any, dtype: Any) -> Value:
    value = c.tensor(image)
    result = c.tensor(cast(c, value, dtype))
    if (value.type.dtype, result.type.dtype) == (DType.UINT8, DType.FLOAT32):
        return c.b.times(result, 1 / 255)
    expect(result is value, "kcc converts images only from uint8 to float")
    return value


for _name in _MIXTURES:
    define(f"tf.image.{_name}", "images ~name", partial(_mixed, _name))
for _name, _function in (
    ("rgb_to_grayscale", partial(_mixed, "rgb_to_grayscale")),
    ("rgb_to_hsv", _rgb_to_hsv),
    ("hsv_to_rgb", _hsv_to_rgb),
):
    define(f"ops.image.{_name}", "images|image data_format=None", in_format(_function))
define("tf.image.rgb_to_hsv raw.RGBToHSV", "images ~name", _rgb_to_hsv)
define("tf.image.hsv_to_rgb raw.HSVToRGB", "images ~name", _hsv_to_rgb)
define("tf.image.grayscale_to_rgb", "images ~name", lambda c, x: tile(c, x, [3]))
define("tf.image.convert_image_dtype", "image dtype ~saturate ~name", _convert_image)
define("tf.image.adjust_contrast raw.AdjustContrastv2", "images contrast_factor", _adjust_contrast)
define("tf.image.adjust_brightness", "image delta", _adjust_brightness)
define("tf.image.adjust_gamma", "image gamma=1 gain=1", _adjust_gamma)
