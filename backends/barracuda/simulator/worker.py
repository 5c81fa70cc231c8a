"""Runs a model as Barracuda does: rewrite the layers, forecast shapes, execute in file order."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from kcc.backends.barracuda.format import FUSABLE, Activation, H, Kind, N
from kcc.backends.barracuda.simulator import arithmetic, gpu, movement, spatial
from kcc.backends.barracuda.simulator.activations import PLAIN, activate
from kcc.backends.barracuda.simulator.model import (
    Ints,
    Layer,
    Model,
    RejectedError,
    as_rank,
    fits,
    on_eight_axes,
    require,
    require_room,
    shape8,
    to8,
)
from kcc.compiler.ir.types import Array

_BORDERS = ("Border2D", "Border3D", "Pad2DReflect", "Pad2DSymmetric", "Pad2DEdge")
_ELEMENTWISE = (*arithmetic.FOLDS, *arithmetic.PREDICATES, "Where")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2D", "Conv2DTrans")
_WEIGHTED = ("Dense", "Dense3", *_CONVOLUTIONS)
_FUSING = ("Dense", "Normalization", *_CONVOLUTIONS)
_READS_HALF = (*_WEIGHTED, *arithmetic.PREDICATES, "ScaleBias", "Normalization", "LRN")
_READS_HALF += ("MatMul", "Mean", "Where")

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("Nop", "Dropout", "Load"), lambda layer, x: x),
    **dict.fromkeys(("Conv2D", "Conv3D"), spatial.conv),
    **dict.fromkeys(("MaxPool2D", "AvgPool2D"), spatial.pool),
    **dict.fromkeys(("GlobalMaxPool2D", "GlobalAvgPool2D"), spatial.global_pool),
    **dict.fromkeys(("Upsample2D", "Upsample3D", "Resample2D"), spatial.resize),
    **dict.fromkeys(_BORDERS, spatial.border),
    **dict.fromkeys(arithmetic.FOLDS, arithmetic.fold),
    **dict.fromkeys(arithmetic.PREDICATES, arithmetic.predicate),
    **dict.fromkeys(arithmetic.REDUCTIONS, arithmetic.reduction),
    "Activation": activate,
    "DepthwiseConv2D": spatial.depthwise,
    "Conv2DTrans": spatial.conv_transposed,
    "DepthToSpace": spatial.depth_to_space,
    "SpaceToDepth": spatial.space_to_depth,
    "Dense": arithmetic.dense,
    "Dense3": arithmetic.dense3,
    "MatMul": arithmetic.matmul,
    "ScaleBias": arithmetic.scale_bias,
    "Normalization": arithmetic.normalization,
    "LRN": arithmetic.lrn,
    "Where": arithmetic.where,
    "LogicalNot": lambda layer, x: x == 0,
    "Sign": lambda layer, x: np.sign(x),
    "Flatten": movement.flatten,
    "Reshape": movement.reshape,
    "Transpose": movement.transpose,
    "Concat": movement.concat,
    "StridedSlice": movement.strided_slice,
    "Tile": movement.tile,
    "Expand": movement.expand,
    "Gather": movement.gather,
    "OneHot": movement.one_hot,
    "Shape": movement.shape_of,
    "ConstantOfShape": movement.constant_of_shape,
}
_signature = cache(inspect.signature)


def run(
    model: Model,
    inputs: Mapping[str, Array],
    on_gpu_fault: Callable[[str], None] | None = None,
    after_layer: Callable[[], None] = lambda: None,
) -> dict[str, Array]:
    """The outputs, then those of the memories. Each is NHWC if it can be, and otherwise 8-D."""
    worker = _Worker(model, _feed(model, inputs))
    layers = list(_as_loaded(model))
    wanted = (*model.outputs, *(memory.output for memory in model.memories))
    reads_left = Counter((*wanted, *(name for layer in layers for name in layer.inputs)))
    for stored in layers:
        layer = _widened(stored) if model.half else stored
        where = f"layer {layer.name!r} ({layer.kind.name})"
        try:
            with np.errstate(all="ignore"):
                worker.execute(layer)
                fault = gpu.fault(layer, worker.operands(layer), model.half)
        except (RejectedError, ValueError, IndexError, OverflowError, MemoryError) as error:
            raise RejectedError(f"{where}: {error}") from error
        if fault and on_gpu_fault:
            on_gpu_fault(f"{where}: {fault}")
        for name in layer.inputs:
            reads_left[name] -= 1
            if not reads_left[name]:
                del worker.values[name]
        after_layer()
    results = {name: worker.value(name) for name in wanted}
    return {name: np.array(as_rank(y, 4) if fits(y, 4) else y) for name, y in results.items()}


def _widened(layer: Layer) -> Layer:
    return replace(layer, tensors=tuple(tensor.astype(np.float32) for tensor in layer.tensors))


def _feed(model: Model, inputs: Mapping[str, Array]) -> dict[str, Array]:
    values = {}
    for memory in model.memories:
        require_room(shape8(memory.shape))
        values[memory.input] = np.zeros(shape8(memory.shape), np.float32)
    require({*inputs, *values} == {*model.inputs, *values}, f"its inputs are {list(model.inputs)}")
    for name, given in inputs.items():
        require(np.ndim(given) <= 8 and np.size(given), f"input {name!r} is empty or past 8-D")
        values[name] = x = to8(np.asarray(given, np.float32))
        if name in model.inputs:
            declared = model.inputs[name]
            sizes = zip(on_eight_axes(declared), x.shape, strict=True)
            agree = all(wanted <= 0 or wanted == size for wanted, size in sizes)
            require(agree, f"input {name!r} needs shape {declared}, not {np.shape(given)}")
    return values


def _as_loaded(model: Model) -> Iterator[Layer]:
    """The layers as the loader leaves them: one tensor for each Load, and activations split off."""
    for layer in model.layers:
        plain = layer.activation is Activation.Linear
        fused = layer.kind.name in _FUSING and layer.activation in FUSABLE
        if layer.kind is Kind.Load and len(layer.tensors) > 1:
            require(plain, f"layer {layer.name!r}: a Load of several tensors has an activation")
            for name, tensor in zip(layer.tensor_names, layer.tensors, strict=True):
                yield Layer(name, Kind.Load, tensors=(tensor,))
        elif plain or fused or layer.kind is Kind.Activation:
            yield layer
        else:  # the new layer gets the default alpha, beta and axis
            yield replace(layer, name=f"{layer.name}_tmp", activation=Activation.Linear)
            yield Layer(layer.name, Kind.Activation, layer.activation, (f"{layer.name}_tmp",))


def _require_operands(function: Callable[..., object], layer: Layer) -> None:
    try:
        _signature(function).bind(layer, *layer.inputs, *layer.tensors)
    except TypeError:
        counts = f"{len(layer.inputs)} inputs and {len(layer.tensors)} tensors"
        raise RejectedError(f"cannot take {counts}") from None


class _Worker:
    def __init__(self, model: Model, values: dict[str, Array]) -> None:
        self.model = model
        self.values = values
        self.halves: set[str] = set()
        self.forecasts: dict[str, Ints] = {name: x.shape for name, x in values.items()}
        self.last_forecast = next((self.forecasts[name] for name in model.inputs), shape8(()))

    def value(self, name: str) -> Array:
        require(name in self.values, f"{name!r} is neither an input nor an earlier layer")
        return self.values[name]

    def operands(self, layer: Layer) -> list[Array]:
        return [*map(self.value, layer.inputs), *layer.tensors]

    def execute(self, layer: Layer) -> None:
        kind = layer.kind.name
        require(layer.name not in self.forecasts, "the name is taken")
        require(layer.inputs or kind == "Load", "has no inputs")
        require(layer.tensors or kind not in _WEIGHTED, "the kernel must be the layer's own tensor")
        require(len(layer.inputs) == 2 or kind not in ("MatMul", "Gather"), "needs two inputs")
        operands = self.operands(layer)
        if self.model.half:
            self._check_half(layer)
        _require_operands(_FUNCTIONS.get(kind, arithmetic.lstm), layer)
        y = self._lstm(layer, operands) if kind == "LSTM" else _FUNCTIONS[kind](layer, *operands)
        y = np.asarray(y, np.float32)
        if kind in _FUSING:
            y = np.asarray(PLAIN[layer.activation.name](y), np.float32)
        self.values[layer.name] = y
        self.forecasts[layer.name] = self.last_forecast = self._forecast(layer)

    def _check_half(self, layer: Layer) -> None:
        """A float16 constant stays float16, and few of Burst's layers mix that with float32."""
        if layer.kind is Kind.Load:
            self.halves.add(layer.name)
            return
        halves = [name in self.halves for name in layer.inputs] + [True] * len(layer.tensors)
        fine = not any(halves) or (layer.kind.name in _READS_HALF and not halves[0])
        require(fine, "Burst cannot use a float16 constant here")

    def _lstm(self, layer: Layer, operands: list[Array]) -> Array:
        """Barracuda finds its memories by substring, and overwrites their inputs."""
        y, *states = arithmetic.lstm(layer, *operands)
        named = list(zip(layer.inputs[1:], states, strict=True))
        for memory in self.model.memories:
            if matches := [state for name, state in named if memory.input in name]:
                self.values[memory.input] = matches[0]
        return y

    def _forecast(self, layer: Layer) -> Ints:
        """The shape that Barracuda expects before it runs anything.

        It is wrong for a few layers, which is harmless until a Concat or Reshape throws on it.
        """
        kind, actual = layer.kind.name, self.values[layer.name].shape
        shapes = [self.forecasts[name] for name in layer.inputs]
        if kind in _BORDERS and len(layer.pad) == (6 if kind == "Border3D" else 4):
            return self.last_forecast
        if kind == "Expand":
            return shape8(layer.pool)
        if kind == "OneHot" and actual[H] > 1:
            return (*actual[:H], 1, *actual[H + 1 :])
        if kind == "Shape" and layer.axis <= 0:
            return shape8((math.prod(shapes[0]),))
        if kind in _ELEMENTWISE:
            return tuple(map(max, zip(*shapes, strict=True)))
        memory_first = any(layer.inputs[:1] == (memory.input,) for memory in self.model.memories)
        if memory_first and kind != "Concat" and len(self.model.inputs) == 1:
            shapes[0] = self.last_forecast
        if kind == "LSTM" or shapes == [self.values[name].shape for name in layer.inputs]:
            return tuple(actual)
        try:
            stand_ins = (np.zeros(shape, np.float32) for shape in shapes)
            return tuple(_FUNCTIONS[kind](layer, *stand_ins, *layer.tensors).shape)
        except RejectedError as error:
            if kind in ("Concat", "Reshape", "DepthToSpace"):
                raise RejectedError(f"Barracuda forecasts a wrong shape: {error}") from None
            return (*actual[:N], shapes[0][N], *actual[N + 1 :])
