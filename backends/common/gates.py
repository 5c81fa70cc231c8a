"""An LSTM's weights, with the gates in a runtime's order.

An order is spelt with the letters i (input), f (forget), c (candidate) and o (output).
"""

import numpy as np

from kcc.compiler.ir.weights import Weight

KERAS_ORDER = "ifco"


def gate_indices(order: str) -> list[int]:
    """For each gate of `order`, its position among Keras's."""
    return [KERAS_ORDER.index(gate) for gate in order]


def reorder_gates(weight: Weight, order: str) -> Weight:
    """A kernel or a bias with the gates in `order` along its last axis."""
    columns = np.arange(weight.shape[-1]).reshape(len(KERAS_ORDER), -1)
    return weight.take(columns[gate_indices(order)].ravel(), len(weight.shape) - 1)


def split_gates(weight: Weight, order: str = KERAS_ORDER) -> dict[str, Weight]:
    """Each gate's part of a kernel or a bias, by its letter, in `order`."""
    units = weight.shape[-1] // len(KERAS_ORDER)
    return {
        gate: weight[..., index * units : (index + 1) * units]
        for gate, index in zip(order, gate_indices(order), strict=True)
    }
