"""Brings one layer's stored weights to the order and layout of the newest Keras.

What does not look as expected is passed on unchanged, for the check of shapes to report.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.stored import Dialect

_GATE_ORDERS = {"LSTM": (0, 2, 1, 3), "ConvLSTM2D": (0, 2, 1, 3), "GRU": (0, 1, 2)}
_CONVOLUTIONS = ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose", "Conv3DTranspose", "ConvLSTM2D")


def parts_per_variable(spec: LayerSpec, dialect: Dialect) -> int:
    """Keras 1 stores each gate by itself, unless the layer was made for a GPU."""
    if dialect.version < (2,) and spec.config.get("implementation") in (None, "cpu", "mem"):
        return len(_GATE_ORDERS.get(spec.class_name, (0,)))
    return 1


def normalize_weights(
    spec: LayerSpec, variables: Sequence[Variable], stored: list[Weight], dialect: Dialect
) -> list[Weight]:
    if dialect.version < (2,):
        stored = _from_keras1(spec, variables, stored, dialect)
    if dialect.backend == "theano" and spec.class_name in _CONVOLUTIONS:
        stored = [_flipped(weight) for weight in stored]
    if spec.class_name in ("LSTM", "GRU") and len(stored) == len(variables) == 3:
        stored = _from_cudnn(spec, variables, stored)
    if spec.class_name == "SpectralNormalization" or any(x.rewrite for x in spec.children):
        stored = _without_copies(spec, len(variables), stored)
    if len(stored) == len(variables) + 1 and stored[0].dtype == np.int8:
        stored = [_dequantized(spec, variables[0], stored[0], stored[-1]), *stored[1:-1]]
    return stored


def _without_copies(wrapper: LayerSpec, count: int, stored: list[Weight]) -> list[Weight]:
    """Before its own weights, a wrapper may store again those that it reads of its inner layer."""
    inner = {x.shape for part in wrapper.walk()[1:] for x in part.variables.values()}
    return stored[-count:] if all(x.shape in inner for x in stored[:-count]) else stored


def _from_keras1(
    spec: LayerSpec, variables: Sequence[Variable], stored: list[Weight], dialect: Dialect
) -> list[Weight]:
    name = spec.class_name
    if name == "Highway" and len(stored) == 4 and len(stored[1].shape) == 1:
        return [stored[0], stored[2], stored[1], stored[3]]
    if name == "Conv1D" and stored and len(stored[0].shape) == 4:
        return [_keras1_conv1d(stored[0], variables[0].shape, dialect), *stored[1:]]
    if name in _CONVOLUTIONS or name == "SeparableConv2D":
        stored = [_keras1_kernel(spec, weight) for weight in stored]
    order = _GATE_ORDERS.get(name, ())
    if order and len(stored) == 3 * len(order):
        groups = [[stored[3 * gate + kind] for gate in order] for kind in range(3)]
        if all(parts[0].shape and len({part.shape for part in parts}) == 1 for parts in groups):
            return [Weight.concatenate(parts, -1) for parts in groups]
    return stored


def _keras1_conv1d(kernel: Weight, shape: tuple[int, ...], dialect: Dialect) -> Weight:
    steps, channels, filters = shape
    older = kernel.shape == (filters, channels, steps, 1)
    newer = kernel.shape == (steps, 1, channels, filters)
    if older and (dialect.version < (1, 1) or not newer):
        return kernel.transpose(2, 3, 1, 0).reshape(*shape)
    return kernel.reshape(*shape) if newer else kernel


def _keras1_kernel(spec: LayerSpec, kernel: Weight) -> Weight:
    rank = len(kernel.shape)
    if rank > 2 and spec.config.get("data_format") == "channels_first":
        kernel = kernel.transpose(*range(2, rank), 1, 0)
    if rank == 4 and spec.class_name == "Conv2DTranspose":
        kernel = kernel.transpose(0, 1, 3, 2)
    return kernel


def _flipped(kernel: Weight) -> Weight:
    """Flips a kernel: Theano computes a true convolution, and the others a cross-correlation."""
    spatial = len(kernel.shape) - 2
    return kernel[(np.s_[::-1],) * spatial] if spatial > 0 else kernel


def _from_cudnn(
    spec: LayerSpec, variables: Sequence[Variable], stored: list[Weight]
) -> list[Weight]:
    """Converts weights in cuDNN's layout.

    They are recognized by the length of the bias, since Keras loads them into a plain layer too.
    """
    kernel, recurrent, bias = stored
    expected = [variables[0].shape, variables[1].shape, (2 * variables[0].shape[1],)]
    if [weight.shape for weight in stored] != expected:
        return stored
    gates = len(_GATE_ORDERS[spec.class_name])

    def transpose_gates(data: Array) -> Array:
        blocks = np.split(data, gates, axis=1)
        return np.concatenate([block.reshape(block.shape[::-1]).T for block in blocks], axis=1)

    halves = bias.reshape(2, -1)
    return [
        kernel.rearranged(transpose_gates, kernel.shape),
        recurrent.rearranged(transpose_gates, recurrent.shape),
        halves if spec.class_name == "GRU" else halves[0] + halves[1],
    ]


def _dequantized(spec: LayerSpec, variable: Variable, kernel: Weight, scale: Weight) -> Weight:
    """An int8 kernel has one scale for each of its outputs; an embedding, one for each id."""
    axes = _scaled_axes(spec, variable, kernel.shape, scale.size)
    sizes = [kernel.shape[axis] for axis in axes]
    if math.prod(sizes) != scale.size:
        return scale
    aligned = scale.reshape(*sizes).transpose(*map(axes.index, sorted(axes)))
    shape = [size if axis in axes else 1 for axis, size in enumerate(kernel.shape)]
    return kernel.astype(np.float32) / aligned.reshape(*shape)


def _scaled_axes(
    spec: LayerSpec, variable: Variable, shape: tuple[int, ...], count: int
) -> list[int]:
    """The kernel's axes that the scale spans, in the scale's order."""
    if variable.name == "embeddings":
        return list(range(len(shape)))[:1]
    operands, _, result = str(spec.config.get("equation", "")).partition("->")
    letters = operands.partition(",")[2]
    if letters and len(letters) == len(shape):
        return [letters.index(letter) for letter in dict.fromkeys(result) if letter in letters]
    first = next((i for i in range(len(shape)) if math.prod(shape[i:]) == count), 0)
    return list(range(first, len(shape)))
