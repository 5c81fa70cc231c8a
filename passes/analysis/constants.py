"""Questions that rules ask about constant operands."""

import numpy as np

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, product, static
from kcc.compiler.ir.weights import Origin, Weight


def is_real_constant(value: Value) -> bool:
    return value.is_constant and value.type.dtype is DType.FLOAT32


def is_constant_matrix(value: Value) -> bool:
    """Whether this operand of a MatMul is one matrix for the whole batch, as a kernel is."""
    return value.is_constant and product(value.shape[:-2]) == 1


def scalar_of(value: Value) -> float | None:
    """The number in a constant of one element that kcc or a Lambda made, not a model's weight."""
    if value.is_constant and value.weight.size == 1 and is_synthetic(value):
        return float(value.weight.read().item())
    return None


def is_synthetic(value: Value) -> bool:
    """Whether a constant is a literal or kcc's own, so that its data is there and cheap to read."""
    return value.weight.origin is not Origin.MODEL


def is_filled_with(value: Value, number: float) -> bool:
    """Whether it is a made-up constant, such as the bias of a layer that has none, all `number`."""
    return value.is_constant and is_synthetic(value) and bool((value.weight.read() == number).all())


def varying_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def as_vector(value: Value, length: int) -> Weight:
    """A constant that varies along at most one axis, as a vector of `length`."""
    flat = value.weight.reshape(-1)
    if static(flat.shape) == (length,):
        return flat
    return flat.map(lambda data: np.repeat(data, length), (length,))
