"""Joins neighbouring layers that one layer can do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kcc.backends.kerasify.format import Layer
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR
from kcc.passes.analysis.rounding import cancels


def fuse_layers(layers: Sequence[Layer], outputs: Sequence[str], has_weights: bool) -> list[Layer]:
    readers = Counter([*outputs, *(name for layer in layers for name in layer.inputs)])
    kept: dict[str, Layer] = {}
    for layer in layers:
        while len(layer.inputs) == 1 and readers[layer.inputs[0]] == 1:
            first = kept[layer.inputs[0]]
            if not (both := _fused(first, layer, has_weights)):
                break
            del kept[first.name]
            layer = replace(both, name=layer.name, inputs=first.inputs)
        kept[layer.name] = layer
    return list(kept.values())


def _fused(first: Layer, second: Layer, has_weights: bool) -> Layer | None:
    if (second.type, second.activation) == ("Activation", LINEAR) and first.type != "Input":
        return first
    if first.type not in ("Dense", "Convolution2D") or first.activation != LINEAR:
        return None
    if second.type == "Activation":
        return replace(first, activation=second.activation)
    if second.type != first.type and (first.type, second.type) != ("Dense", "Gated"):
        return None
    (inner, inner_bias), (outer, outer_bias) = first.weights, second.weights
    if first.type == "Dense":
        kernel = Weight.compute(np.matmul, (inner.shape[0], outer.shape[1]), inner, outer)
        moved_bias = Weight.compute(np.matmul, outer_bias.shape, inner_bias, outer)
    elif (1, 1) in (inner.shape[2:], outer.shape[2:]):
        shape = (outer.shape[0], inner.shape[1], *max(inner.shape[2:], outer.shape[2:]))
        kernel = Weight.compute(
            lambda a, b: np.einsum("mi...,om...->oi...", a, b, optimize=True), shape, inner, outer
        )
        moved_bias = Weight.compute(
            lambda a, b: b.sum((2, 3)) @ a, outer_bias.shape, inner_bias, outer
        )
    else:
        return None
    if kernel.size > inner.size + outer.size:
        return None
    # A large bias cancels a large input. Done after the next product, that would lose digits.
    if has_weights and _bias_cancels(inner_bias.read(), outer.read()):
        return None
    return replace(second, weights=(kernel, moved_bias + outer_bias))


def _bias_cancels(bias: Array, outer: Array) -> bool:
    by_channel = outer if outer.ndim == 2 else np.sqrt((outer * outer).sum((2, 3))).T
    return cancels(bias, kernel=by_channel)
