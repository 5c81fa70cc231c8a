"""Barracuda's layers while they are being built: linked by reference, with provisional names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from kcc.backends.barracuda.format import NHWC, Activation, Kind, fits_rank, spread
from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.shapes import declared_sizes
from kcc.backends.target import Target
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Shape, broadcast_shapes
from kcc.compiler.ir.weights import Weight

_DEFAULTS = {"pad": (), "stride": (), "pool": (), "axis": -1, "alpha": 1.0, "beta": 0.0}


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

    def rename(self, name: str) -> None:
        """Gives it its final name, and names its tensors after that."""
        self.name = name
        self.tensors = tuple(
            tensor._replace(name=f"{name}/{tensor.name}" if tensor.name else name)
            for tensor in self.tensors
        )

    def attributes(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as JSON values."""
        found: dict[str, Any] = {}
        if self.activation is not Activation.Linear:
            found["activation"] = self.activation.name
        for key, default in _DEFAULTS.items():
            if (value := getattr(self, key)) == default:
                continue
            if isinstance(value, tuple):
                found[key] = list(value)
            else:
                found[key] = value if math.isfinite(value) else str(value)  # JSON has no infinity
        return found


class Network(Emitter[Layer, Layer]):
    """The part of the emitter that knows only layers, on which `shaping` and `constants` build."""

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self.version: int = self.settings.options.format_version
        loads = (node.op for node in graph.nodes() if isinstance(node.op, ops.Load))
        self.half = self.settings.compress_f16 and any(
            weight.dtype == "float16" for load in loads for weight in load.weights
        )
        """Whether the file is float16, which it need not be if no weight was narrowed."""
        self.data_inputs: list[Layer] = []
        """The inputs that are not memories."""
        self.table_slices: dict[Layer, Weight] = {}
        """The slices that will cut float32 constants out of one table, in a float16 file."""

    def add(self, kind: Kind, *inputs: Layer, shape: Shape | None = None, **fields: Any) -> Layer:
        """Adds a layer. Unless its shape is given, it is that of its inputs, broadcast."""
        if shape is None:
            shapes = dict.fromkeys(layer.shape for layer in inputs)
            shape = broadcast_shapes(*shapes) if len(shapes) > 1 else inputs[0].shape
        name = f"{self.base_name}/{kind.name.lower()}"
        return self.append(Layer(kind, inputs, shape, name, **fields))

    def shared(self, kind: Kind, *inputs: Layer, **fields: Any) -> Layer:
        """Like `add`, for a helper that many layers may need: an equal one is used again."""
        return self.once((kind, inputs, repr(fields)), lambda: self.add(kind, *inputs, **fields))

    def activate(self, activation: Activation, x: Layer, **fields: Any) -> Layer:
        return self.add(Kind.Activation, x, activation=activation, **fields)

    @contextmanager
    def prologue(self, base_name: str) -> Iterator[None]:
        """The layers that are added within it go before all others, so they share none of those."""
        later, self.layers, self._memo, self.base_name = self.layers, [], {}, base_name
        yield
        self.layers += later

    def producer(self, tensor: Layer) -> Layer:
        return tensor

    def reads(self, layer: Layer) -> Sequence[Layer]:
        return layer.inputs

    def describe(self, layer: Layer) -> LayerInfo:
        return LayerInfo(
            name=layer.name,
            type="Input" if layer.kind is None else layer.kind.name,
            inputs=[source.name for source in layer.inputs],
            attributes=layer.attributes(),
            tensors=[tensor_info(name, shape, w.read) for name, shape, w in layer.tensors],
        )


def file_shape(shape: Shape) -> tuple[int, ...]:
    """An 8-D shape as the file has it: NHWC where that is enough, and -1 for a dynamic size."""
    return per_axis(declared_sizes(shape), shape)


def per_axis(values: Sequence[int], *shapes: Shape) -> tuple[int, ...]:
    """Eight values, cut down to those for NHWC if all the shapes are 4-D."""
    if all(fits_rank(shape, 4) for shape in shapes):
        return tuple(values[axis] for axis in NHWC)
    return tuple(values)
