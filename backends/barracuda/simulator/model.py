"""What a file holds, and the rules about shapes that all layers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kcc.backends.barracuda.format import AXES_BY_RANK, Activation, Kind, fits_rank, spread
from kcc.compiler.ir.types import Array

Ints = tuple[int, ...]

MAX_ELEMENTS = 1 << 29
"""A few bytes of a damaged file can ask for a tensor of any size."""


class RejectedError(Exception):
    """Barracuda throws on this, its backends disagree about it, or it is not simulated."""


@dataclass(frozen=True)
class Layer:
    name: str
    kind: Kind
    activation: Activation = Activation.Linear
    inputs: tuple[str, ...] = ()
    pad: Ints = ()
    stride: Ints = ()
    pool: Ints = ()
    axis: int = -1
    """As the runtime sees it: 8-D in every version."""
    alpha: float = 1.0
    beta: float = 0.0
    tensors: tuple[Array, ...] = field(default=(), repr=False)
    """As they are stored, which may be as float16."""
    tensor_names: tuple[str, ...] = ()


class Memory(NamedTuple):
    shape: Ints
    input: str
    output: str


@dataclass(frozen=True)
class Model:
    version: int
    half: bool
    inputs: dict[str, Ints]
    outputs: list[str]
    memories: list[Memory]
    layers: list[Layer]


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RejectedError(reason)


def require_room(shape: Sequence[int]) -> None:
    require(min(shape, default=1) > 0, "a tensor would be empty")
    require(math.prod(shape) <= MAX_ELEMENTS, f"a tensor would pass {MAX_ELEMENTS:,} elements")


def on_eight_axes(values: Ints, fill: int = 1) -> Ints:
    """The entries of a shape in the file, which cannot number 6 or 7."""
    count = len(values)
    require(count <= 5 or count == 8, f"a shape cannot have {count} entries")
    return spread(values, fill)


def shape8(shape: Ints) -> Ints:
    """The shape of a tensor. Barracuda has no empty ones: a size below 1 becomes 1."""
    return tuple(max(size, 1) for size in on_eight_axes(shape))


def to8(x: Array) -> Array:
    return x.reshape(spread(x.shape, 1))


def fits(x: Array, rank: int) -> bool:
    return fits_rank(x.shape, rank)


def as_rank(x: Array, rank: int) -> Array:
    """An 8-D tensor as NC, NWC, NHWC or NDHWC."""
    require(fits(x, rank), f"needs a {rank}-D operand, not {x.shape}")
    return x.reshape([x.shape[axis] for axis in AXES_BY_RANK[rank]])


def as_vector(x: Array, size: int) -> Array:
    require(x.shape == spread((1, size), 1), f"needs a vector of {size} channels, not {x.shape}")
    return x.reshape(size)


def axis_of(layer: Layer) -> int:
    require(-1 <= layer.axis < 8, f"several layers miscount axis {layer.axis}")
    return layer.axis % 8
