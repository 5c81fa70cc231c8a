"""MobileNet, MobileNetV2 and EfficientNet, which are built on depthwise convolutions."""

from __future__ import annotations

import math
import string
from functools import partial
from typing import Any

from kcc.compiler.keras.source.models.applications.network import (
    Network,
    Top,
    conv,
    layer,
    pooled_top,
)
from kcc.compiler.keras.source.standins.session import current

_MOBILENET_FILTERS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
_MOBILENET_V2_STAGES = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2)]
_MOBILENET_V2_STAGES += [(320, 1, 1)]
"""Filters, blocks and the first block's stride."""
_EFFICIENTNET_STAGES = [(16, 1, 1, 3), (24, 2, 2, 3), (40, 2, 2, 5), (80, 3, 2, 3), (112, 3, 1, 5)]
_EFFICIENTNET_STAGES += [(192, 4, 2, 5), (320, 1, 1, 3)]
"""The same, and the kernel's size."""
_EFFICIENTNETS = [(224, 1.0, 1.0, 0.2), (240, 1.0, 1.1, 0.2), (260, 1.1, 1.2, 0.3)]
_EFFICIENTNETS += [(300, 1.2, 1.4, 0.3), (380, 1.4, 1.8, 0.4), (456, 1.6, 2.2, 0.4)]
_EFFICIENTNETS += [(528, 1.8, 2.6, 0.5), (600, 2.0, 3.1, 0.5)]
"""From B0 on: the image's side, the factors of width and depth, and the rate of dropout."""
_IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)
_RESCALES_SINCE = (2, 9)
"""From then on, a pretrained EfficientNet makes up for a variance that was stored as its root."""


def _relu6(norm: str, relu: str, x: Any, **settings: Any) -> Any:
    return layer("ReLU", relu, layer("BatchNormalization", norm, x, **settings), 6.0)


def _mobilenet(
    x: Any,
    top: Top,
    alpha: float = 1.0,
    depth_multiplier: int = 1,
    dropout: float = 1e-3,
) -> Any:
    x = conv("conv1", x, int(32 * alpha), 3, strides=2, padding="same", use_bias=False)
    x = _relu6("conv1_bn", "conv1_relu", x)
    for block, filters in enumerate(_MOBILENET_FILTERS, 1):
        settings = {"depth_multiplier": depth_multiplier, "use_bias": False, "padding": "same"}
        if block in (2, 4, 6, 12):
            x = layer("ZeroPadding2D", f"conv_pad_{block}", x, ((0, 1), (0, 1)))
            settings |= {"strides": 2, "padding": "valid"}
        x = layer("DepthwiseConv2D", f"conv_dw_{block}", x, 3, **settings)
        x = _relu6(f"conv_dw_{block}_bn", f"conv_dw_{block}_relu", x)
        x = conv(f"conv_pw_{block}", x, int(filters * alpha), 1, use_bias=False)
        x = _relu6(f"conv_pw_{block}_bn", f"conv_pw_{block}_relu", x)
    if top:
        x = layer("GlobalAveragePooling2D", None, x, keepdims=True)
        x = conv("conv_preds", layer("Dropout", "dropout", x, dropout), top["units"], 1)
        x = layer("Reshape", "reshape_2", x, (top["units"],))
        x = layer("Activation", "predictions", x, top["activation"])
    return x


def _mobilenet_v2(x: Any, top: Top, alpha: float = 1.0) -> Any:
    relu6 = partial(_relu6, momentum=0.999)
    x = conv("Conv1", x, _in_eights(32 * alpha), 3, strides=2, padding="same", use_bias=False)
    x = relu6("bn_Conv1", "Conv1_relu", x)
    blocks = [(f, 1 if i else s) for f, count, s in _MOBILENET_V2_STAGES for i in range(count)]
    for block, (filters, stride) in enumerate(blocks):
        name, y = f"block_{block}_" if block else "expanded_conv_", x
        if block:
            y = conv(f"{name}expand", y, 6 * x.shape[-1], 1, use_bias=False)
            y = relu6(f"{name}expand_BN", f"{name}expand_relu", y)
        if stride == 2:
            y = _padded(f"{name}pad", y, 3)
        padding = "valid" if stride == 2 else "same"
        y = layer("DepthwiseConv2D", f"{name}depthwise", y, 3, stride, padding, use_bias=False)
        y = relu6(f"{name}depthwise_BN", f"{name}depthwise_relu", y)
        y = conv(f"{name}project", y, _in_eights(int(filters * alpha)), 1, use_bias=False)
        y = layer("BatchNormalization", f"{name}project_BN", y, momentum=0.999)
        adds = stride == 1 and x.shape[-1] == y.shape[-1]
        x = layer("Add", f"{name}add", [x, y]) if adds else y
    x = conv("Conv_1", x, _in_eights(1280 * max(alpha, 1)), 1, use_bias=False)
    return pooled_top(None, relu6("Conv_1_bn", "out_relu", x), top)


def _efficientnet(
    width: float,
    depth: float,
    dropout: float,
    x: Any,
    top: Top,
    is_pretrained: bool,
    drop_connect_rate: float = 0.2,
) -> Any:
    x = layer("Normalization", None, layer("Rescaling", None, x, 1 / 255), axis=3)
    session = current()
    if is_pretrained and session.dialect.version >= _RESCALES_SINCE:
        x = layer("Rescaling", None, x, [1 / math.sqrt(each) for each in _IMAGENET_DEVIATIONS])
        if session.dialect.in_tensorflow:
            session.rival_releases.add("2.8.0")
    x = _padded("stem_conv_pad", x, 3)
    x = _swished(
        "stem_", conv("stem_conv", x, _in_eights(32 * width), 3, strides=2, use_bias=False)
    )
    blocks = [
        (f"block{stage}{string.ascii_lowercase[i]}_", filters, size, 1 if i else stride)
        for stage, (filters, count, stride, size) in enumerate(_EFFICIENTNET_STAGES, 1)
        for i in range(math.ceil(depth * count))
    ]
    for position, (name, filters, size, stride) in enumerate(blocks):
        y = _excited_block(name, x, _in_eights(filters * width), size, stride)
        if stride == 1 and x.shape[-1] == y.shape[-1]:
            if rate := drop_connect_rate * position / len(blocks):
                y = layer("Dropout", f"{name}drop", y, rate, noise_shape=(None, 1, 1, 1))
            y = layer("Add", f"{name}add", [y, x])
        x = y
    x = _swished("top_", conv("top_conv", x, _in_eights(1280 * width), 1, use_bias=False))
    if top:
        x = layer("Dropout", "top_dropout", layer("GlobalAveragePooling2D", "avg_pool", x), dropout)
        x = layer("Dense", "predictions", x, **top)
    return x


def _excited_block(name: str, x: Any, filters: int, size: int, stride: int) -> Any:
    """An inverted bottleneck whose channels are gated by their own means."""
    narrow = x.shape[-1]
    if not name.startswith("block1"):
        x = _swished(f"{name}expand_", conv(f"{name}expand_conv", x, 6 * narrow, 1, use_bias=False))
    x, padding = (_padded(f"{name}dwconv_pad", x, size), "valid") if stride == 2 else (x, "same")
    x = layer("DepthwiseConv2D", f"{name}dwconv", x, size, stride, padding, use_bias=False)
    x = _swished(name, x)
    gate = layer("GlobalAveragePooling2D", f"{name}se_squeeze", x)
    gate = layer("Reshape", f"{name}se_reshape", gate, (1, 1, x.shape[-1]))
    gate = conv(f"{name}se_reduce", gate, max(1, narrow // 4), 1, activation="swish")
    gate = conv(f"{name}se_expand", gate, x.shape[-1], 1, activation="sigmoid")
    x = layer("Multiply", f"{name}se_excite", [x, gate])
    x = conv(f"{name}project_conv", x, filters, 1, use_bias=False)
    return layer("BatchNormalization", f"{name}project_bn", x)


def _swished(name: str, x: Any) -> Any:
    x = layer("BatchNormalization", f"{name}bn", x)
    return layer("Activation", f"{name}activation", x, "swish")


def _padded(name: str, x: Any, size: int) -> Any:
    """What "same" would add before a stride of 2. An unknown side is taken to be even."""
    sides = (0, 0) if x.shape[1] is None else x.shape[1:3]
    return layer("ZeroPadding2D", name, x, [(size // 2 - 1 + n % 2, size // 2) for n in sides])


def _in_eights(filters: float) -> int:
    """The nearest multiple of 8, or the next if that loses over a tenth."""
    rounded = max(8, int(filters + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * filters)


NETWORKS = {
    "MobileNet": Network(_mobilenet, first="input_shape"),
    "MobileNetV2": Network(_mobilenet_v2, first="input_shape"),
    **{
        f"EfficientNetB{number}": Network(
            partial(_efficientnet, width, depth, dropout),
            side,
            names_pool=True,
            asks_if_pretrained=True,
        )
        for number, (side, width, depth, dropout) in enumerate(_EFFICIENTNETS)
    },
}
