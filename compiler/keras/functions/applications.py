"""The `preprocess_input` of each family in `keras.applications`, for pixels from 0 to 255."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import describe, refuse

_FAMILIES = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet",
}
_SCALING_THEMSELVES = "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs"
_MEAN_BGR = (103.939, 116.779, 123.68)
_MEAN_RGB, _DEVIATION_RGB = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _preprocess(c: Context, images: Any, data_format: Any, mode: Any) -> Value:
    b, given = c.b, c.tensor(images)
    x = floats(b, given)
    if mode not in _FAMILIES or data_format not in (None, "channels_last", "channels_first"):
        refuse(f"it has the mode {describe(mode)} and the data format {describe(data_format)}")
    if mode == "tf":
        return b.minus(b.divide(x, 127.5), 1.0)
    axis = int(x.rank > 3) if data_format == "channels_first" else x.rank - 1
    if x.shape[axis] != 3:
        refuse(f"it needs 3 channels on axis {axis}; if they come first, pass its data_format")

    def by_channel(values: tuple[float, ...]) -> Value:
        return b.along(b.constant(np.array(values, np.float32)), axis, x.rank)

    if mode == "torch":
        centred = b.minus(b.divide(x, 255.0), by_channel(_MEAN_RGB))
        return b.divide(centred, by_channel(_DEVIATION_RGB))
    if given.type.dtype is not DType.FLOAT32:
        refuse("it would subtract the mean in integers; cast the images to floats first")
    return b.minus(b.reverse(x, axis), by_channel(_MEAN_BGR))


def _paths(families: str) -> str:
    return " ".join(f"keras.applications.{name}.preprocess_input" for name in families.split())


define(_paths("imagenet_utils"), "x data_format=None mode='caffe'", _preprocess)
define(_paths(_SCALING_THEMSELVES), "x ~data_format", lambda c, x: x)
for _mode, _names in _FAMILIES.items():
    define(_paths(_names), "x data_format=None", partial(_preprocess, mode=_mode))
