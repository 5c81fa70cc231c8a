"""Layers that resize, crop or adjust images at inference."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import DynamicSizeError, TypeRuleError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.builders.resizing import resize
from kcc.compiler.keras.layers.common import is_channels_first, numbers
from kcc.compiler.keras.layers.noise import in_training
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

Size = tuple[int, ...]


@dataclass(frozen=True)
class _Images:
    """A batch of images, and the (height, width) that a layer wants for them."""

    b: Builder
    x: Value
    layout: ops.SpatialOp
    target: Size

    @staticmethod
    def of(layer: Layer, b: Builder, x: Value) -> _Images:
        _require_images(layer, x)
        first = is_channels_first(layer)
        target = (layer.size("height"), layer.size("width"))
        return _Images(b, floats(b, x), ops.SpatialOp(channels_first=first), target)

    @property
    def size(self) -> Size:
        if size := known(self.layout.space(self.x.type)):
            return size
        raise DynamicSizeError("it depends on the image's size")

    @property
    def in_proportion(self) -> Size:
        """The height that gives the image's width the target's aspect ratio, and the width that
        does so for its height.
        """
        (height, width), (rows, columns) = self.size, self.target
        return max(width * rows // columns, 1), max(height * columns // rows, 1)

    @property
    def aspect_crop(self) -> Size:
        return tuple(map(min, self.size, self.in_proportion))

    def cropped(self, size: Size, centred_as: Size | None = None) -> _Images:
        x = self.x
        sides = zip(self.layout.spatial_axes(4), self.size, size, centred_as or size, strict=True)
        for axis, whole, kept, centred in sides:
            start = (whole - centred) // 2
            x = self.b.slice(x, axis, start, start + kept)
        return replace(self, x=x)

    def padded_to_aspect(self, fill: float) -> _Images:
        sides = zip(self.size, self.in_proportion, strict=True)
        margins = [max(wanted - whole, 0) // 2 for whole, wanted in sides]
        pads = self.layout.on_all_axes([(margin, margin) for margin in margins])
        return replace(self, x=self.b.pad(self.x, pads, value=fill))

    def resized(
        self, method: str = "bilinear", antialias: bool = False, size: Size = ()
    ) -> _Images:
        first = self.layout.channels_first
        size = size or self.target
        x = resize(self.b, self.x, size, method, antialias=antialias, channels_first=first)
        return replace(self, x=x)


def _require_images(layer: Layer, x: Value) -> None:
    layer.ignore("bounding_box_format")
    if x.rank != 4:
        layer.refuse("kcc takes only a batch of images here, with four axes")


@table.normalizes("Resizing")
def normalize_resizing(config: dict[str, Any], dialect: Dialect) -> None:
    config["keeps_dtype"] = dialect.version >= (3,)
    config["truncates"] = dialect.version < (3, 6)


@table.lowers("Resizing")
def resizing(layer: Layer, b: Builder, x: Value) -> Value:
    images = _Images.of(layer, b, x)
    layer.ignore("fill_mode")  # Keras has only "constant"
    fill = layer.get("fill_value", float, 0.0)
    if layer.get("pad_to_aspect_ratio", bool, False):
        images = images.padded_to_aspect(fill)
    if layer.get("crop_to_aspect_ratio", bool, False):
        images = images.cropped(images.aspect_crop)
    method = layer.get("interpolation", str, "bilinear").lower()
    y = images.resized(method, layer.get("antialias", bool, False)).x
    truncates = layer.get("truncates", bool)
    if not layer.get("keeps_dtype", bool) or x.type.dtype is DType.FLOAT32:
        return y
    if method != "nearest":
        b.graph.warn(
            f"layer {layer.name!r} casts the resized image back to {x.type.dtype.value}, as a "
            "direct call of the model does; predict() on TensorFlow keeps the fractions, so a "
            "pixel may differ by up to 1"
        )
        y = _truncated(b, y, x.type.dtype) if truncates else b.unary("round", y)
        y = b.unary("clip", y, 0.0, 255.0) if x.type.dtype is DType.UINT8 else y
    return b.cast(y, x.type.dtype)


def _truncated(b: Builder, y: Value, dtype: DType) -> Value:
    # Keras's arithmetic keeps a flat region exact, and a runtime's weighted sum may not.
    y = b.times(y, 1 + 2.0**-21)
    return b.unary("floor", y) if dtype is DType.UINT8 else y


@table.lowers("CenterCrop")
def center_crop(layer: Layer, b: Builder, x: Value) -> Value:
    images = _Images.of(layer, b, x)
    if all(whole >= kept for whole, kept in zip(images.size, images.target, strict=True)):
        return images.cropped(images.target).x
    return images.cropped(images.aspect_crop).resized().x


@table.normalizes("RandomCrop")
def normalize_random_crop(config: dict[str, Any], dialect: Dialect) -> None:
    since = {(3, 8): "identity", (3, 6): "corner", (2, 7): "crop_first", (): "resize_first"}
    config["at_inference"] = next(way for first, way in since.items() if dialect.version >= first)


@table.lowers("RandomCrop")
def random_crop(layer: Layer, b: Builder, x: Value) -> Value:
    images = _Images.of(layer, b, x)
    match layer.get("at_inference", str):
        case "resize_first":
            cover = tuple(map(max, images.target, _cover(images.size, images.target)))
            images = images.resized(size=cover).cropped(images.target)
        case "crop_first":
            images = images.cropped(images.aspect_crop).resized()
        case "corner":
            images = images.cropped(images.target, centred_as=images.aspect_crop).resized()
    return in_training(layer, b, ops.TrainingEffect("a random crop"), images.x, 1)


def _cover(size: Size, target: Size) -> Size:
    """The image's height if it is scaled to the target's width, and its width if it is scaled to
    the target's height.
    """
    return target[1] * size[0] // size[1], target[0] * size[1] // size[0]


@table.lowers("AutoContrast")
def auto_contrast(layer: Layer, b: Builder, x: Value) -> Value:
    _require_images(layer, x)
    layer.ignore("data_format")  # Keras reduces over axes 1 and 2 in either layout
    value_range = numbers(layer, "value_range")
    if value_range is None or value_range.shape != (2,):
        raise TypeRuleError("its 'value_range' is not two numbers")
    bottom, top = np.sort(value_range).tolist()
    x = floats(b, x)
    low, high = (b.reduce(fn, x, [1, 2], keepdims=True) for fn in ("min", "max"))
    # A flat channel is left as it is.
    varies = b.unary("sign", spread := b.minus(high, low))
    flat = b.minus(1.0, varies)
    share = b.divide(b.minus(x, low), b.plus(spread, flat))
    return b.plus(b.times(share, top - bottom), b.plus(b.times(varies, bottom), b.times(flat, low)))
