"""Barracuda's layers while they are being planned: linked by reference, and not yet named."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kcc.backends.barracuda.format import NHWC, Activation, Kind, fits_rank, spread
from kcc.backends.common.pruning import needed_layers
from kcc.compiler.ir.types import Shape, broadcast_shapes
from kcc.compiler.ir.weights import Weight


class Tensor(NamedTuple):
    """Weights that a layer owns. `shape` has 4 or 8 entries."""

    name: str
    shape: tuple[int, ...]
    weight: Weight

    @staticmethod
    def of(name: str, weight: Weight, shape: Sequence[int] | None = None) -> Tensor:
        """Unless a shape is given, a vector lies along the channels."""
        if shape is None:
            shape = (1, *weight.shape) if len(weight.shape) == 1 else weight.shape
        return Tensor(name, file_shape(spread(shape, 1)), weight)


@dataclass(eq=False, slots=True)
class Layer:
    """A layer, and the tensor that it yields. An input of the model has no `kind`."""

    kind: Kind | None
    inputs: tuple[Layer, ...]
    shape: Shape
    """On all eight axes."""
    name: str
    activation: Activation = Activation.Linear
    pad: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()
    pool: tuple[int, ...] = ()
    axis: int = -1
    alpha: float = 1.0
    beta: float = 0.0
    tensors: tuple[Tensor, ...] = ()

    @property
    def is_4d(self) -> bool:
        return fits_rank(self.shape, 4)


class Network:
    """The layers in the order of their making, which has operands first."""

    def __init__(self, version: int, half: bool) -> None:
        self.version = version
        self.half = half
        """Whether weights are stored as float16."""
        self.inputs: list[Layer] = []
        self.layers: list[Layer] = []
        self.prefix = ""
        """New layers are named after this."""
        self.tabled: dict[Layer, Weight] = {}
        """The slices that will cut float32 constants out of one table, in a float16 file."""
        self._shared: dict[object, Layer] = {}

    def add(self, kind: Kind, *inputs: Layer, shape: Shape | None = None, **fields: Any) -> Layer:
        """Adds a layer. Unless its shape is given, it is that of its inputs, broadcast."""
        if shape is None:
            shapes = dict.fromkeys(layer.shape for layer in inputs)
            shape = broadcast_shapes(*shapes) if len(shapes) > 1 else inputs[0].shape
        layer = Layer(kind, inputs, shape, f"{self.prefix}/{kind.name.lower()}", **fields)
        self.layers.append(layer)
        return layer

    def shared(self, kind: Kind, *inputs: Layer, **fields: Any) -> Layer:
        """Like `add`, for a helper that many layers may need: an equal one is used again."""
        key = (kind, inputs, repr(fields))
        if key not in self._shared:
            self._shared[key] = self.add(kind, *inputs, **fields)
        return self._shared[key]

    def activate(self, activation: Activation, x: Layer, **fields: Any) -> Layer:
        return self.add(Kind.Activation, x, activation=activation, **fields)

    def needed_by(self, outputs: Iterable[Layer]) -> list[Layer]:
        return needed_layers(self.layers, outputs, lambda layer: layer.inputs)


def file_shape(shape: Shape) -> tuple[int, ...]:
    """An 8-D shape as the file has it: NHWC where that is enough, and -1 for an open size."""
    return per_axis([size if isinstance(size, int) else -1 for size in shape], shape)


def per_axis(values: Sequence[int], *shapes: Shape) -> tuple[int, ...]:
    """Eight values, cut down to those for NHWC if all the shapes are 4-D."""
    if all(fits_rank(shape, 4) for shape in shapes):
        return tuple(values[axis] for axis in NHWC)
    return tuple(values)
