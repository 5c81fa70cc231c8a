"""KerasHub's ResNet, in its first and second versions and as ResNet-D."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kcc.compiler.keras.source.libraries.base import blocks, layers, one_of, ops, restored
from kcc.compiler.keras.source.libraries.networks import Backbone, Task, image_input
from kcc.compiler.keras.source.libraries.transformers import activation_of

_BLOCK_TYPES = ("basic_block", "bottleneck_block", "basic_block_vd", "bottleneck_block_vd")


def _conv(x: Any, name: str, filters: int, size: int, stride: int = 1) -> Any:
    """With a stride it pads both sides alike, which "same" would not."""
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D((size - 1) // 2, name=f"{name}_pad")(x)
    padding = "valid" if stride > 1 else "same"
    return layers.Conv2D(filters, size, stride, padding, use_bias=False, name=f"{name}_conv")(x)


def _norm(x: Any, name: str) -> Any:
    return layers.BatchNormalization(epsilon=1e-5, momentum=0.9, name=f"{name}_bn")(x)


def _activated(x: Any, name: str) -> Any:
    return layers.Activation("relu", name=f"{name}_relu")(_norm(x, name))


def _block(
    x: Any, name: str, kind: str, filters: int, stride: int, projects: bool, is_v2: bool
) -> Any:
    """The second version normalizes before its convolutions, and the first after them."""
    convolutions = [(filters, 3, stride), (filters, 3, 1)]
    if kind.startswith("bottleneck"):
        convolutions = [(filters, 1, 1), (filters, 3, stride), (4 * filters, 1, 1)]
    shortcut = x
    if is_v2:
        x = _activated(x, f"{name}_pre_activation")
    if projects:
        shortcut, pools = x, kind.endswith("_vd")
        if pools and stride > 1 and not is_v2:
            shortcut = layers.AveragePooling2D(2, stride, "same", name=f"{name}_0_pool")(x)
        shortcut = _conv(shortcut, f"{name}_0", convolutions[-1][0], 1, 1 if pools else stride)
        shortcut = shortcut if is_v2 else _norm(shortcut, f"{name}_0")
    for number, sizes in enumerate(convolutions, 1):
        x = _conv(x, f"{name}_{number}", *sizes)
        x = _activated(x, f"{name}_{number}") if number < len(convolutions) else x
    if is_v2:
        return layers.Add(name=f"{name}_out")([shortcut, x])
    x = layers.Add(name=f"{name}_add")([shortcut, _norm(x, f"{name}_{len(convolutions)}")])
    return layers.Activation("relu", name=f"{name}_out")(x)


def _stem(x: Any, filters: Sequence[int], sizes: Sequence[int], is_v2: bool) -> Any:
    for i in blocks(len(filters)):
        x = _conv(x, f"conv{i + 1}", filters[i], sizes[i], 1 if i else 2)
        x = x if is_v2 and i + 1 == len(filters) else _activated(x, f"conv{i + 1}")
    if is_v2:  # no ReLU has run, so a border of zeros could win
        x = ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=-math.inf)
    else:
        x = layers.ZeroPadding2D(1, name="pool1_pad")(x)
    return layers.MaxPooling2D(3, 2, name="pool1_pool")(x)


class ResNetBackbone(Backbone):
    def __init__(
        self,
        input_conv_filters: Sequence[int],
        input_conv_kernel_sizes: Sequence[int],
        stackwise_num_filters: Sequence[int],
        stackwise_num_blocks: Sequence[int],
        stackwise_num_strides: Sequence[int],
        block_type: str,
        use_pre_activation: bool = False,
        image_shape: Any = (None, None, 3),
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        kind, is_v2 = one_of("block_type", block_type, *_BLOCK_TYPES), use_pre_activation
        blocks(sum(map(abs, stackwise_num_blocks)))
        images = image_input(image_shape, data_format)
        x = _stem(images, input_conv_filters, input_conv_kernel_sizes, is_v2)
        stacks = zip(
            stackwise_num_filters, stackwise_num_blocks, stackwise_num_strides, strict=True
        )
        for stack, (filters, depth, stride) in enumerate(stacks):
            for i in range(depth):
                projects = i == 0 and (stack > 0 or kind != "basic_block")
                name = f"stack{stack}_block{i}"
                x = _block(x, name, kind, filters, 1 if i else stride, projects, is_v2)
        super().__init__(images, _activated(x, "post") if is_v2 else x, **kwargs)


class ImageClassifier(Task):
    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        preprocessor: Any = None,
        pooling: str = "avg",
        activation: Any = None,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        backbone = restored(backbone)
        is_mean = one_of("pooling", pooling, "avg", "max") == "avg"
        pool = layers.GlobalAveragePooling2D if is_mean else layers.GlobalMaxPooling2D
        x = pool(name="pooler")(backbone(backbone.input))
        x = layers.Dropout(dropout, name="output_dropout")(x)
        x = layers.Dense(num_classes, activation_of(activation), name="predictions")(x)
        super().__init__(backbone.input, x, preprocessor, **kwargs)


class ResNetImageClassifier(ImageClassifier):
    pass
