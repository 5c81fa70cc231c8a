"""ResNet, in its first and second versions, and DenseNet."""

from __future__ import annotations

from functools import partial
from typing import Any

from kcc.compiler.keras.source.models.applications.network import (
    Network,
    Top,
    conv,
    layer,
    pooled_top,
    relu,
)
from kcc.compiler.keras.source.standins.session import current

_RESNETS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_DENSENETS = {121: (6, 12, 24, 16), 169: (6, 12, 32, 32), 201: (6, 12, 48, 32)}
"""The number of blocks in each stage."""
_GROWTH = 32


def _norm(name: str, x: Any) -> Any:
    return layer("BatchNormalization", f"{name}bn", x, epsilon=1.001e-5)


def _activated(name: str, x: Any) -> Any:
    return relu(f"{name}relu", _norm(name, x))


def _stem(x: Any, is_activated: bool) -> Any:
    x = conv("conv1_conv", layer("ZeroPadding2D", "conv1_pad", x, 3), 64, 7, strides=2)
    x = _activated("conv1_", x) if is_activated else x
    return layer("MaxPooling2D", "pool1_pool", layer("ZeroPadding2D", "pool1_pad", x, 1), 3, 2)


def _resnet(depths: tuple[int, ...], x: Any, top: Top) -> Any:
    x = _stem(x, is_activated=True)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, filters = f"conv{stage + 2}_block{block + 1}_", 64 << stage
            stride, shortcut = 2 if stage and not block else 1, x
            if not block:
                shortcut = conv(f"{name}0_conv", x, 4 * filters, 1, strides=stride)
                shortcut = _norm(f"{name}0_", shortcut)
            x = _activated(f"{name}1_", conv(f"{name}1_conv", x, filters, 1, strides=stride))
            x = _activated(f"{name}2_", conv(f"{name}2_conv", x, filters, 3, padding="same"))
            x = _norm(f"{name}3_", conv(f"{name}3_conv", x, 4 * filters, 1))
            x = relu(f"{name}out", layer("Add", f"{name}add", [shortcut, x]))
    return pooled_top("avg_pool", x, top)


def _resnet_v2(depths: tuple[int, ...], x: Any, top: Top) -> Any:
    """It normalizes before each convolution, and strides in the last block of a stage."""
    x = _stem(x, is_activated=False)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, filters = f"conv{stage + 2}_block{block + 1}_", 64 << stage
            stride = 2 if block + 1 == depth and stage + 1 < len(depths) else 1
            y = _activated(f"{name}preact_", x)
            if not block:
                x = conv(f"{name}0_conv", y, 4 * filters, 1)
            elif stride > 1:
                x = layer("MaxPooling2D", None, x, 1, stride)
            y = _activated(f"{name}1_", conv(f"{name}1_conv", y, filters, 1, use_bias=False))
            y = layer("ZeroPadding2D", f"{name}2_pad", y, 1)
            y = conv(f"{name}2_conv", y, filters, 3, strides=stride, use_bias=False)
            y = conv(f"{name}3_conv", _activated(f"{name}2_", y), 4 * filters, 1)
            x = layer("Add", f"{name}out", [x, y])
    return pooled_top("avg_pool", _activated("post_", x), top)


def _densenet(depths: tuple[int, ...], x: Any, top: Top) -> Any:
    def mixed(name: str, x: Any, filters: int, size: int = 1, **settings: Any) -> Any:
        return conv(f"{name}conv", x, filters, size, use_bias=False, **settings)

    first = "conv1_" if current().dialect.version >= (3,) else "conv1/"
    x = _activated(first, mixed(first, layer("ZeroPadding2D", None, x, 3), 64, 7, strides=2))
    x = layer("MaxPooling2D", "pool1", layer("ZeroPadding2D", None, x, 1), 3, 2)
    for stage, depth in enumerate(depths):
        if stage:
            name = f"pool{stage + 1}_"
            x = mixed(name, _activated(name, x), x.shape[-1] // 2)
            x = layer("AveragePooling2D", f"{name}pool", x, 2)
        for block in range(depth):
            name = f"conv{stage + 2}_block{block + 1}_"
            y = mixed(f"{name}1_", _activated(f"{name}0_", x), 4 * _GROWTH)
            y = mixed(f"{name}2_", _activated(f"{name}1_", y), _GROWTH, 3, padding="same")
            x = layer("Concatenate", f"{name}concat", [x, y])
    return pooled_top("avg_pool", _activated("", x), top)


NETWORKS = {
    title.format(size): Network(partial(body, depths), names_pool=True)
    for title, body, sizes in (
        ("ResNet{}", _resnet, _RESNETS),
        ("ResNet{}V2", _resnet_v2, _RESNETS),
        ("DenseNet{}", _densenet, _DENSENETS),
    )
    for size, depths in sizes.items()
}
