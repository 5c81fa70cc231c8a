"""Reads a recurrent cell's config and weights, from a cell or from the layer that holds it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.errors import MissingCodeError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Shape, TensorType
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.layers.activations import unary_activation
from kcc.compiler.keras.layers.common import bias_of, spatial_rank
from kcc.compiler.keras.layers.convolution import conv_op, pads_like_theano, theano_same_pads
from kcc.compiler.keras.layers.noise import effect_of, in_training
from kcc.compiler.keras.lowering.layer import Layer


class BuiltCell(NamedTuple):
    cell: ops.Cell
    weights: list[Weight]
    state_shapes: list[Shape]


Activations = Callable[[str], ops.Unary]
"""Gives a cell's activation, by its key in the config."""


def build_cell(layer: Layer, b: Builder, x: Value, given: Activations | None = None) -> BuiltCell:
    """`x` is the sequence that the cell will read: (batch, steps, ..., channels)."""
    activation_of = given or partial(unary_activation, layer, b, x)
    layer.ignore("implementation", "unit_forget_bias", "enable_caching_device")
    kind = layer.class_name.removesuffix("Cell")
    if kind.startswith("ConvLSTM"):
        return _conv_lstm(layer, x, activation_of)
    if kind not in ("SimpleRNN", "GRU", "LSTM"):
        raise MissingCodeError(
            f"kcc does not know the cell {layer.class_name!r}; give its source, or a lowering "
            "with a state_size"
        )
    activation = activation_of("activation")
    cell: ops.Cell = ops.SimpleCell(activation)
    two_biases = kind == "GRU" and layer.get("reset_after", bool, False)
    if kind == "LSTM":
        cell = ops.LstmCell(activation, activation_of("recurrent_activation"))
    elif kind == "GRU":
        gate = activation_of("recurrent_activation")
        cell = ops.GruCell(activation, gate, two_biases)
    units = layer.size("units")
    width = units * cell.gates
    kernel = layer.weight("kernel", (x.shape[-1], width))
    recurrent = layer.weight("recurrent_kernel", (units, width))
    if two_biases and layer.get("use_bias", bool, True):
        first = layer.weight("bias", (2, width), arrange=lambda both: both[0])
        biases = [first, layer.weight("bias", (2, width), arrange=lambda both: both[1])]
    else:
        biases = [bias_of(layer, width)] * (1 + two_biases)
    return BuiltCell(cell, [kernel, recurrent, *biases], [(x.shape[0], units)] * cell.states)


def _conv_lstm(layer: Layer, x: Value, activation_of: Activations) -> BuiltCell:
    window = layer.sizes("kernel_size", spatial_rank(layer, x, other_axes=3))
    filters = layer.size("filters")
    conv = conv_op(layer, x.shape[2:-1], window)
    recurrent_conv = ops.ConvLstmCell.size_keeping(window)
    if pads_like_theano(layer):
        recurrent_conv = replace(recurrent_conv, pads=theano_same_pads(window))
    activation = activation_of("activation")
    gate = activation_of("recurrent_activation")
    kernel = layer.weight("kernel", (*window, x.shape[-1], 4 * filters))
    recurrent = layer.weight("recurrent_kernel", (*window, filters, 4 * filters))
    bias = bias_of(layer, 4 * filters)
    step = TensorType((x.shape[0], *x.shape[2:]))
    sums = conv.infer(step, TensorType(kernel.shape), TensorType(bias.shape))
    cell = ops.ConvLstmCell(conv, recurrent_conv, activation, gate)
    return BuiltCell(cell, [kernel, recurrent, bias], [(*sums.shape[:-1], filters)] * 2)


def mark_dropout(layer: Layer, b: Builder, x: Value) -> Value:
    """Marks a cell's dropout as a training effect.

    It uses one mask for a whole sequence, which no op can express.
    """
    rates = {key: layer.get(key, float, 0.0) for key in ("dropout", "recurrent_dropout")}
    effect = effect_of("RNN", "dropout in a recurrent layer", **rates)
    return in_training(layer, b, effect, x, max(rates.values()))
