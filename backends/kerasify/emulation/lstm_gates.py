"""Other layers as LSTMs: no other layer multiplies two tensors, or maps over a sequence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.format import Layer
from kcc.backends.kerasify.kernels import kernel_by_step
from kcc.backends.kerasify.rewrites.hidden_layers import blocks
from kcc.backends.kerasify.views import View, positions, size_of
from kcc.compiler.ir.types import Shape, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, Unary

LEVELS = {
    "linear": (0.0, 1.0, 1.0),
    "relu": (0.0, 1.0, 1.0),
    "softplus": (-80.0, 32.0, 32.0),
    "sigmoid": (-80.0, 32.0, 1.0),
    "tanh": (0.0, 32.0, 1.0),
    "hard_sigmoid": (-4.0, 4.0, 1.0),
}
"""For each function: an argument that shuts a gate, one that opens it, and its value then."""


def multiply(e: KerasifyEmitter, left: View, right: View) -> View:
    """The elementwise product of two matrices, as a "Gated" layer that `with_lstms` replaces."""
    pair = e.join([left, right], 1)
    if len(pair.cells) > 1 and e.keeps_shapes:
        width = pair.cells.shape[1]
        if (by_step := kernel_by_step(pair, blocks(np.ones((1, 1)), width))) is not None:
            gated = Layer("Gated", weights=(by_step, Weight.zeros(width)))
            return e.add_whole(gated, pair.tensor, (pair.tensor.shape[0], width // 2))
    x, cells = e.flat(pair.tensor), np.concatenate(np.hsplit(pair.cells, 2), None)
    check_growth(size_of(x) * len(cells))
    picks = Weight.synthetic(
        (size_of(x), len(cells)), lambda: np.arange(size_of(x))[:, None] == cells
    )
    gated = Layer("Gated", weights=(picks, Weight.zeros(len(cells))))
    return View(e.add(gated, [x], [left.cells.size]), positions(left.cells.shape))


def simple_cell_as_lstm(
    kernel: Weight,
    recurrent: Weight,
    bias: Weight,
    activation: Unary,
    sequences: bool,
    factor: tuple[Weight, Weight] | None = None,
) -> Layer:
    """An LSTM whose output gate computes a SimpleRNN's step.

    The input gate is held open and the forget gate shut, so the cell state is the candidate. That
    is 1, or the step's input times the kernel and plus the bias of `factor`.
    """
    shut, open_, level = LEVELS[activation.fn]
    no_input, no_past = Weight.zeros(kernel.shape), Weight.zeros(recurrent.shape)
    slope, constant = factor or (no_input, Weight.ones(bias.shape))
    weights = (
        *(no_input, no_past, Weight.full(bias.shape, open_)),
        *(no_input, no_past, Weight.full(bias.shape, shut)),
        *(slope / level, no_past, constant / level),
        *(kernel, recurrent, bias),
    )
    return Layer("LSTM", weights=weights, activation=LINEAR, gate=activation, sequences=sequences)


def with_lstms(chain: Sequence[Layer]) -> list[Layer]:
    """The chain, which starts with its Input, with only layers that the runtime has.

    An LSTM reads a sequence, and a Dense gives a vector, so no Dense can come before an LSTM. Up to
    the last LSTM, then, a vector is a sequence of one step, and each Dense and Flatten is an LSTM.
    """
    last = max((at for at, layer in enumerate(chain) if _needs_lstm(layer)), default=-1)
    result: list[Layer] = []
    for layer in chain[: last + 1]:
        made = _as_lstm(layer, result[-1].shape) if result else layer
        if made:
            shape = (1, *layer.shape) if len(layer.shape) == 1 else layer.shape
            inputs = tuple(before.name for before in result[-1:])
            made = replace(made, name=layer.name, origin=layer.origin)
            result.append(replace(made, inputs=inputs, shape=shape))
    rest, end = list(chain[last + 1 :]), chain[-1]
    if result and len(end.shape) == 1 and not any(x.type in ("Dense", "Flatten") for x in rest):
        rest.append(Layer("Flatten", f"{end.name}/flatten", (end.name,), shape=end.shape))
    return result + rest


def _needs_lstm(layer: Layer) -> bool:
    return layer.type in ("LSTM", "Gated") or (layer.type == "Dense" and len(layer.shape) == 2)


def _as_lstm(layer: Layer, operand: Shape) -> Layer | None:
    if layer.type == "Flatten":
        return None if operand[0] == 1 else _flatten_as_lstm(*static(operand))
    if layer.type not in ("Dense", "Gated"):
        return layer
    (kernel, bias), units, factor = layer.weights, layer.features, None
    if layer.type == "Gated":
        kernel, bias, factor = kernel[:, :units], bias[:units], (kernel[:, units:], bias[units:])
    no_past = Weight.zeros((units, units))
    return simple_cell_as_lstm(kernel, no_past, bias, layer.activation, True, factor)


def _flatten_as_lstm(steps: int, features: int) -> Layer:
    """A shift register: each step's features come in at the end, and push the others forward."""
    size = steps * features
    check_growth(4 * size * size)
    kernel, recurrent = (
        Weight.synthetic((rows, size), partial(np.eye, rows, size, shift))
        for rows, shift in ((features, size - features), (size, -features))
    )
    return simple_cell_as_lstm(kernel, recurrent, Weight.zeros(size), LINEAR, sequences=False)
