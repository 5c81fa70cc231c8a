"""The LSTM layer, which is the only one that maps over the steps of a sequence, or multiplies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.format import HARD_SIGMOID, Layer
from kcc.compiler.ir.types import Shape, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, LstmCell, Unary

LEVELS = {
    "linear": (0.0, 1.0, 1.0),
    "relu": (0.0, 1.0, 1.0),
    "softplus": (-80.0, 32.0, 32.0),
    "sigmoid": (-80.0, 32.0, 1.0),
    "tanh": (0.0, 32.0, 1.0),
    "hard_sigmoid": (-4.0, 4.0, 1.0),
}
"""For each function: where it is 0, another point, and its value there."""


def native_gate(gate: Unary) -> Unary:
    """A hard sigmoid of any slope is the runtime's, on rescaled weights."""
    return HARD_SIGMOID if replace(gate, alpha=HARD_SIGMOID.alpha) == HARD_SIGMOID else gate


def lstm(cell: LstmCell, kernel: Weight, recurrent: Weight, bias: Weight, sequences: bool) -> Layer:
    units, gate = recurrent.shape[0], native_gate(cell.gate)
    weights = []
    for index, name in enumerate("ifco"):
        parts = [w[..., index * units : (index + 1) * units] for w in (kernel, recurrent, bias)]
        rescaled = name != "c" and gate != cell.gate
        weights += [part * (cell.gate.alpha / gate.alpha) if rescaled else part for part in parts]
    return Layer(
        "LSTM", weights=tuple(weights), activation=cell.activation, gate=gate, sequences=sequences
    )


def simple_cell_as_lstm(
    kernel: Weight,
    recurrent: Weight,
    bias: Weight,
    activation: Unary,
    sequences: bool,
    factor: tuple[Weight, Weight] | None = None,
) -> Layer:
    """The output gate, whatever its function, times a cell state that forgets at each step.

    That state is 1, or else the kernel and the bias of `factor` on the step's input.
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


def with_lstms(line: Sequence[Layer]) -> list[Layer]:
    """A line, its Input first, in the runtime's own layers.

    A Dense takes one vector and gives one, and an LSTM takes steps. So up to the last LSTM a vector
    is a sequence of one step, and every matrix and every Flatten is an LSTM too.
    """
    last = max((at for at, layer in enumerate(line) if _needs_lstm(layer)), default=-1)
    result: list[Layer] = []
    for layer in line[: last + 1]:
        made = _as_lstm(layer, result[-1].shape) if result else layer
        if made:
            shape = (1, *layer.shape) if len(layer.shape) == 1 else layer.shape
            inputs = tuple(before.name for before in result[-1:])
            made = replace(made, name=layer.name, origin=layer.origin)
            result.append(replace(made, inputs=inputs, shape=shape))
    rest, end = list(line[last + 1 :]), line[-1]
    if result and len(end.shape) == 1 and not any(x.type in ("Dense", "Flatten") for x in rest):
        rest.append(Layer("Flatten", f"{end.name}/flatten", (end.name,), shape=end.shape))
    return result + rest


def _needs_lstm(layer: Layer) -> bool:
    return layer.type in ("LSTM", "Gated") or (layer.type == "Dense" and len(layer.shape) == 2)


def _as_lstm(layer: Layer, operand: Shape) -> Layer | None:
    if layer.type == "Flatten":
        return None if operand[0] == 1 else _steps_in_a_row(*static(operand))
    if layer.type not in ("Dense", "Gated"):
        return layer
    (kernel, bias), units, factor = layer.weights, layer.features, None
    if layer.type == "Gated":
        kernel, bias, factor = kernel[:, :units], bias[:units], (kernel[:, units:], bias[units:])
    no_past = Weight.zeros((units, units))
    return simple_cell_as_lstm(kernel, no_past, bias, layer.activation, True, factor)


def _steps_in_a_row(steps: int, features: int) -> Layer:
    """A shift register: each step's features come in at the end, and push the others forward."""
    size = steps * features
    check_growth(4 * size * size)
    kernel, recurrent = (
        Weight.synthetic((rows, size), partial(np.eye, rows, size, shift))
        for rows, shift in ((features, size - features), (size, -features))
    )
    return simple_cell_as_lstm(kernel, recurrent, Weight.zeros(size), LINEAR, sequences=False)
