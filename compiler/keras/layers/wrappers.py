"""Bidirectional and TimeDistributed."""

from __future__ import annotations

from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect
from kcc.compiler.keras.layers.common import any_along, tensor_list
from kcc.compiler.keras.layers.merging import combine
from kcc.compiler.keras.layers.recurrent import sequence_and_states
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()

_MERGE_FUNCTIONS = {"sum": "add", "mul": "mul", "ave": "mean"}

# These treat every axis but the last alike, so that steps need not be folded into the batch.
_ANY_RANK = {"Dense", "Activation", "ReLU", "LeakyReLU", "ELU", "ThresholdedReLU", "Identity"}
_ANY_RANK |= {"GaussianNoise", "GaussianDropout", "Dropout"}


@table.lowers("Bidirectional")
def bidirectional(layer: Layer, b: Builder, inputs: Any, initial_state: Any = None) -> list[Value]:
    x, states = sequence_and_states(layer, inputs, initial_state)
    forward, backward = layer.sublayer("layer", "forward_layer"), layer.sublayer("backward_layer")
    half, masks, given = len(states) // 2, layer.masks[:1], layer.argument("mask")
    ahead, *ahead_states = forward.call(b, [x, *states[:half]], masks=masks, mask=given)
    back, *back_states = backward.call(b, [x, *states[half:]], masks=masks, mask=given)
    sequences = forward.get("return_sequences", bool, False)
    if sequences:
        back = _turned_round(b, back, 0 if forward.get("time_major", bool, False) else 1)
    mode = layer.choice("merge_mode", ("concat", *_MERGE_FUNCTIONS, "none"), "none")
    if mode == "none":
        outputs = [ahead, back]
    elif mode == "concat":
        outputs = [b.concat([ahead, back], -1)]
    else:
        outputs = [combine(b, _MERGE_FUNCTIONS[mode], [ahead, back])]
    if layer.get("keep_mask", bool, False) and sequences:
        layer.output_masks = list(masks) * len(outputs)
    return [*outputs, *ahead_states, *back_states]


def _turned_round(b: Builder, y: Value, axis: int) -> Value:
    if isinstance(y.op, ops.Slice) and (y.op.axis, y.op.step) == (axis, -1):
        original = y.node.operands[0]
        if isinstance(original.op, ops.Recurrent):  # `go_backwards` has just reversed it
            return original
    return b.reverse(y, axis)


@table.lowers("TimeDistributed")
def time_distributed(layer: Layer, b: Builder, inputs: Any) -> list[Value]:
    tensors, inner = tensor_list(inputs), layer.sublayer("layer")
    x, mask = tensors[0], layer.masks[0]
    expect(all(tensor.rank >= 2 for tensor in tensors), "it needs sequences")
    rule = layer.choice("mask_rule", ("drop", "outer", "inner"), "drop")
    if len(tensors) == 1 and x.rank > 2 and _suits_any_rank(inner):
        layer.output_masks = [None if rule == "drop" else mask]
        return inner.call(b, x)

    def fold(tensor: Value) -> Value:
        return b.reshape(tensor, (tensor.shape[0] * tensor.shape[1], *tensor.shape[2:]))

    def unfold(tensor: Value) -> Value:
        return b.reshape(tensor, (*x.shape[:2], *tensor.shape[1:]), like=[x])

    folded = [fold(tensor) for tensor in tensors]
    masks = [fold(item) if item and item.rank > 2 else None for item in layer.masks]
    results = inner.call(b, folded if len(folded) > 1 else folded[0], masks=masks)
    if rule == "inner":
        while mask and mask.rank > 2:
            mask = any_along(b, mask, -1)
        layer.output_masks = [unfold(own) if own else mask for own in inner.output_masks or ()]
    elif rule == "outer":
        layer.output_masks = [mask]
    return [unfold(result) for result in results]


def _suits_any_rank(layer: Layer) -> bool:
    if layer.spec.traced:
        return False
    if layer.class_name not in _ANY_RANK or layer.get("noise_shape", object, None):
        return False
    activation = layer.get("activation", object, None)
    return not isinstance(activation, dict)  # a dict is a layer, such as PReLU
