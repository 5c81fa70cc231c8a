"""The commonest networks of `keras.applications`, with Keras's names for their layers.

Their pretrained weights are never fetched: the user's file holds all of a model's weights.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.source.models.classes import Model
from kcc.compiler.keras.source.models.inputs import InputLayer
from kcc.compiler.keras.source.models.symbols import Symbol
from kcc.compiler.keras.source.standins.builtin import builtin_class
from kcc.compiler.keras.source.standins.session import current

_MOBILENET_FILTERS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
_MOBILENET_V2_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2))
_MOBILENET_V2_STAGES += ((320, 1, 1),)  # type: ignore[assignment]
"""Filters, blocks and the first block's stride."""
_FIRST_RELEASE = (2, 3)
"""Before it, these networks had other layers from release to release; VGG did not."""


def _layer(kind: str, name: str | None, x: Any, *args: Any, **settings: Any) -> Any:
    return builtin_class(kind)(*args, name=name, **settings)(x)


def _conv(name: str, x: Any, filters: int, size: int, **settings: Any) -> Any:
    return _layer("Conv2D", name, x, filters, (size, size), **settings)


def _relu6(norm: str, relu: str, x: Any, **settings: Any) -> Any:
    return _layer("ReLU", relu, _layer("BatchNormalization", norm, x, **settings), 6.0)


def _vgg(depth: int, x: Any, top: dict[str, Any] | None) -> Any:
    for block, filters in enumerate((64, 128, 256, 512, 512), 1):
        for step in range(1, 1 + (2 if block < 3 else depth)):
            x = _conv(f"block{block}_conv{step}", x, filters, 3, activation="relu", padding="same")
        x = _layer("MaxPooling2D", f"block{block}_pool", x)
    if top:
        x = _layer("Flatten", "flatten", x)
        for name in ("fc1", "fc2"):
            x = _layer("Dense", name, x, 4096, activation="relu")
        x = _layer("Dense", "predictions", x, **top)
    return x


def _mobilenet(
    x: Any,
    top: dict[str, Any] | None,
    alpha: float = 1.0,
    depth_multiplier: int = 1,
    dropout: float = 1e-3,
) -> Any:
    x = _conv("conv1", x, int(32 * alpha), 3, strides=2, padding="same", use_bias=False)
    x = _relu6("conv1_bn", "conv1_relu", x)
    for block, filters in enumerate(_MOBILENET_FILTERS, 1):
        settings = {"depth_multiplier": depth_multiplier, "use_bias": False, "padding": "same"}
        if block in (2, 4, 6, 12):
            x = _layer("ZeroPadding2D", f"conv_pad_{block}", x, ((0, 1), (0, 1)))
            settings |= {"strides": 2, "padding": "valid"}
        x = _layer("DepthwiseConv2D", f"conv_dw_{block}", x, 3, **settings)
        x = _relu6(f"conv_dw_{block}_bn", f"conv_dw_{block}_relu", x)
        x = _conv(f"conv_pw_{block}", x, int(filters * alpha), 1, use_bias=False)
        x = _relu6(f"conv_pw_{block}_bn", f"conv_pw_{block}_relu", x)
    if top:
        x = _layer("GlobalAveragePooling2D", None, x, keepdims=True)
        x = _conv("conv_preds", _layer("Dropout", "dropout", x, dropout), top["units"], 1)
        x = _layer("Reshape", "reshape_2", x, (top["units"],))
        x = _layer("Activation", "predictions", x, top["activation"])
    return x


def _mobilenet_v2(x: Any, top: dict[str, Any] | None, alpha: float = 1.0) -> Any:
    relu6 = partial(_relu6, momentum=0.999)
    x = _conv("Conv1", x, _in_eights(32 * alpha), 3, strides=2, padding="same", use_bias=False)
    x = relu6("bn_Conv1", "Conv1_relu", x)
    blocks = [(f, 1 if i else s) for f, count, s in _MOBILENET_V2_STAGES for i in range(count)]
    for block, (filters, stride) in enumerate(blocks):
        name, y = f"block_{block}_" if block else "expanded_conv_", x
        if block:
            y = _conv(f"{name}expand", y, 6 * x.shape[-1], 1, use_bias=False)
            y = relu6(f"{name}expand_BN", f"{name}expand_relu", y)
        if stride == 2:
            pads = [(0 if size is None else size % 2, 1) for size in y.shape[1:3]]
            y = _layer("ZeroPadding2D", f"{name}pad", y, pads)
        padding = "valid" if stride == 2 else "same"
        y = _layer("DepthwiseConv2D", f"{name}depthwise", y, 3, stride, padding, use_bias=False)
        y = relu6(f"{name}depthwise_BN", f"{name}depthwise_relu", y)
        y = _conv(f"{name}project", y, _in_eights(int(filters * alpha)), 1, use_bias=False)
        y = _layer("BatchNormalization", f"{name}project_BN", y, momentum=0.999)
        adds = stride == 1 and x.shape[-1] == y.shape[-1]
        x = _layer("Add", f"{name}add", [x, y]) if adds else y
    x = _conv("Conv_1", x, _in_eights(1280 * max(alpha, 1)), 1, use_bias=False)
    return _pooled_top(None, relu6("Conv_1_bn", "out_relu", x), top)


def _in_eights(filters: float) -> int:
    """The nearest multiple of 8, or the next if that loses over a tenth."""
    rounded = max(8, int(filters + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * filters)


def _resnet(depths: tuple[int, ...], x: Any, top: dict[str, Any] | None) -> Any:
    def normed(name: str, x: Any, filters: int, size: int, **settings: Any) -> Any:
        x = _conv(f"{name}_conv", x, filters, size, **settings)
        return _layer("BatchNormalization", f"{name}_bn", x, epsilon=1.001e-5)

    def relu(name: str, x: Any) -> Any:
        return _layer("Activation", name, x, "relu")

    x = normed("conv1", _layer("ZeroPadding2D", "conv1_pad", x, 3), 64, 7, strides=2)
    x = _layer("ZeroPadding2D", "pool1_pad", relu("conv1_relu", x), 1)
    x = _layer("MaxPooling2D", "pool1_pool", x, 3, 2)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, filters = f"conv{stage + 2}_block{block + 1}", 64 << stage
            stride = 2 if stage and not block else 1
            shortcut = x if block else normed(f"{name}_0", x, 4 * filters, 1, strides=stride)
            x = relu(f"{name}_1_relu", normed(f"{name}_1", x, filters, 1, strides=stride))
            x = relu(f"{name}_2_relu", normed(f"{name}_2", x, filters, 3, padding="same"))
            x = _layer("Add", f"{name}_add", [shortcut, normed(f"{name}_3", x, 4 * filters, 1)])
            x = relu(f"{name}_out", x)
    return _pooled_top("avg_pool", x, top)


def _pooled_top(name: str | None, x: Any, top: dict[str, Any] | None) -> Any:
    if not top:
        return x
    return _layer("Dense", "predictions", _layer("GlobalAveragePooling2D", name, x), **top)


def _application(title: str, body: Callable[..., Any], first: str) -> Callable[..., Model]:
    """The function that builds a network. `first` is the name of its first parameter."""

    def build(*args: Any, **given: Any) -> Model:
        session = current()
        if len(args) > 1:
            raise UnsupportedError(f"give {title} its arguments by keyword")
        if session.image_format == "channels_first":
            raise UnsupportedError(f"kcc knows {title} only with its channels last")
        is_old = session.dialect.standalone or session.dialect.version < _FIRST_RELEASE
        if is_old and not title.startswith("VGG"):
            raise UnsupportedError(
                f"kcc knows {title} only as TensorFlow 2.2 and later build it; "
                "copy its definition from your release of Keras into the source"
            )
        given |= zip([first], args, strict=False)
        given.pop("weights", None)
        name, pooling = given.pop("name", title.lower()), given.pop("pooling", None)
        top: Any = {
            "units": given.pop("classes", 1000),
            "activation": given.pop("classifier_activation", "softmax"),
        }
        top = top if given.pop("include_top", True) else None
        shape, x = given.pop("input_shape", None), given.pop("input_tensor", None)
        if x is None:
            default = (224, 224, 3) if top else (None, None, 3)
            x = InputLayer(default if shape is None else shape).symbol
        y = body(x, top, **given)
        if pooling and not top:
            y = _layer(f"Global{'Average' if pooling == 'avg' else 'Max'}Pooling2D", None, y)
        return Model(_source_inputs(x), y, name=name)

    return build


def _source_inputs(x: Symbol) -> list[Symbol]:
    """The inputs that a tensor is computed from."""
    found: dict[int, Symbol] = {}
    pending = [x]
    while pending:
        if id(symbol := pending.pop()) not in found:
            found[id(symbol)] = symbol
            pending += reversed(symbol.node.inputs)
    return [symbol for symbol in found.values() if not symbol.node.inputs]


_NETWORKS: dict[str, tuple[Callable[..., Any], str]] = {
    "VGG16": (partial(_vgg, 3), "include_top"),
    "VGG19": (partial(_vgg, 4), "include_top"),
    "MobileNet": (_mobilenet, "input_shape"),
    "MobileNetV2": (_mobilenet_v2, "input_shape"),
    "ResNet50": (partial(_resnet, (3, 4, 6, 3)), "include_top"),
    "ResNet101": (partial(_resnet, (3, 4, 23, 3)), "include_top"),
    "ResNet152": (partial(_resnet, (3, 8, 36, 3)), "include_top"),
}
EXPORTS: dict[str, Any] = {title: _application(title, *net) for title, net in _NETWORKS.items()}
