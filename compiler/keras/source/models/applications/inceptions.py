"""InceptionV3 and Xception."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.models.applications.network import (
    Network,
    Top,
    conv,
    layer,
    pooled_top,
    relu,
)

_Step = tuple[int, int] | tuple[int, tuple[int, int]]
"""A convolution's filters and the size of its kernel."""
_ROW, _COLUMN = (1, 7), (7, 1)


def _chain(x: Any, *steps: _Step, padding: str = "same", halves: bool = False) -> Any:
    """Convolutions, each normalized and activated. If it `halves`, the last one strides."""
    for position, (filters, size) in enumerate(steps, 1):
        how = (2, "valid") if halves and position == len(steps) else (1, padding)
        x = layer("Conv2D", None, x, filters, size, *how, use_bias=False)
        x = relu(None, layer("BatchNormalization", None, x, scale=False))
    return x


def _inception_v3(x: Any, top: Top) -> Any:
    def shrunk(x: Any) -> Any:
        return layer("MaxPooling2D", None, x, 3, 2)

    def averaged(x: Any, filters: int) -> Any:
        return _chain(layer("AveragePooling2D", None, x, 3, 1, "same"), (filters, 1))

    def forked(name: str | None, x: Any) -> Any:
        return layer("Concatenate", name, [_chain(x, (384, (1, 3))), _chain(x, (384, (3, 1)))])

    x = _chain(_chain(x, (32, 3), halves=True), (32, 3), padding="valid")
    x = shrunk(_chain(shrunk(_chain(x, (64, 3))), (80, 1), (192, 3), padding="valid"))
    for block in range(11):
        if block < 3:
            branches = [_chain(x, (64, 1)), _chain(x, (48, 1), (64, 5))]
            branches += [_chain(x, (64, 1), (96, 3), (96, 3)), averaged(x, 64 if block else 32)]
        elif block == 3:
            branches = [_chain(x, (384, 3), halves=True)]
            branches += [_chain(x, (64, 1), (96, 3), (96, 3), halves=True), shrunk(x)]
        elif block < 8:
            n = (128, 160, 160, 192)[block - 4]
            branches = [_chain(x, (192, 1)), _chain(x, (n, 1), (n, _ROW), (192, _COLUMN))]
            branches += [_chain(x, (n, 1), (n, _COLUMN), (n, _ROW), (n, _COLUMN), (192, _ROW))]
            branches += [averaged(x, 192)]
        elif block == 8:
            branches = [_chain(x, (192, 1), (320, 3), halves=True)]
            branches += [_chain(x, (192, 1), (192, _ROW), (192, _COLUMN), (192, 3), halves=True)]
            branches += [shrunk(x)]
        else:
            branches = [_chain(x, (320, 1)), forked(f"mixed9_{block - 9}", _chain(x, (384, 1)))]
            branches += [forked(None, _chain(x, (448, 1), (384, 3))), averaged(x, 192)]
        x = layer("Concatenate", f"mixed{block}", branches)
    return pooled_top("avg_pool", x, top)


def _xception(x: Any, top: Top) -> Any:
    def separable(name: str, x: Any, filters: int) -> Any:
        x = layer("SeparableConv2D", name, x, filters, 3, padding="same", use_bias=False)
        return layer("BatchNormalization", f"{name}_bn", x)

    for name, filters, stride in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
        x = conv(name, x, filters, 3, strides=stride, use_bias=False)
        x = relu(f"{name}_act", layer("BatchNormalization", f"{name}_bn", x))
    widths = [(128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024)]
    for block, steps in enumerate(widths, 2):
        shortcut, halves = x, len(steps) == 2
        if halves:
            shortcut = conv(None, x, steps[-1], 1, strides=2, padding="same", use_bias=False)
            shortcut = layer("BatchNormalization", None, shortcut)
        for step, filters in enumerate(steps, 1):
            name = f"block{block}_sepconv{step}"
            x = separable(name, x if (block, step) == (2, 1) else relu(f"{name}_act", x), filters)
        x = layer("MaxPooling2D", f"block{block}_pool", x, 3, 2, "same") if halves else x
        x = layer("Add", None, [x, shortcut])
    for name, filters in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
        x = relu(f"{name}_act", separable(name, x, filters))
    return pooled_top("avg_pool", x, top)


NETWORKS = {"InceptionV3": Network(_inception_v3, 299), "Xception": Network(_xception, 299)}
