"""The graph's inputs: those of the model, and those that carry the states of recurrent layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kcc.compiler import limits, ops
from kcc.compiler.errors import UnsupportedError, UsageError, unknown_name
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import BATCH, MODEL_DTYPES, DType, Shape, Sym, TensorType
from kcc.compiler.keras.dialects.sequential import IMPLICIT
from kcc.compiler.keras.model import ConfigError, LayerSpec, Names, Terminal, brief
from kcc.compiler.keras.options import InputShape, LoadOptions

_MAX_RANK = 16
_DTYPES = {dtype.value: dtype for dtype in MODEL_DTYPES}


def add_inputs(graph: Graph, ends: Sequence[Terminal], options: LoadOptions, names: Names) -> None:
    unknown_sizes = 0
    for end, given in zip(ends, _given_shapes(ends, options), strict=True):
        spec = end.ref.call.layer
        if given is None and _declared_shape(spec) is None:
            _add_shapeless_input(graph, spec, names.claim(end.name))
            continue
        shape: list[Any] = [BATCH]
        for size in _input_shape(graph, spec, given):
            unknown_sizes += size is None
            shape.append(size or Sym((f"D{unknown_sizes}",)))
        if spec.config.get("ragged"):
            graph.warn(f"input {end.name!r} is ragged in Keras; here all its rows have one length")
        kind = ops.ImplicitInput if spec.config.get(IMPLICIT) else ops.Input
        type_ = TensorType(tuple(shape), _declared_dtype(spec) or DType.FLOAT32)
        name = names.claim(end.name)
        graph.inputs.append(Port(name, graph.add(kind(type_), (), name, (spec.path,)).result))


def _add_shapeless_input(graph: Graph, spec: LayerSpec, name: str) -> None:
    """Adds a placeholder, so that one refusal can list this input with any faulty layers."""
    reason = "the model was saved without the shape of its input; give it with --input-shape"
    op = ops.Opaque(spec.stored_class, reason, remedy=ops.Remedy.SIZES)
    graph.inputs.append(Port(name, graph.add(op, (), name, (spec.path,)).result))


def conform(b: Builder, x: Value, declared: LayerSpec) -> Value:
    """Converts a tensor as a nested model does: to its input's type, with a last axis of size 1
    added or dropped to match the rank.
    """
    if declared.config.get(IMPLICIT) or x.type.dtype is DType.UNKNOWN:
        return x
    shape = _declared_shape(declared)
    if shape is not None and x.rank == len(shape) + 2 and x.shape[-1] == 1:
        x = b.squeeze(x, -1)
    elif shape and x.rank == len(shape) and shape[-1] == 1:
        x = b.expand_dims(x, -1)
    return b.cast(x, _declared_dtype(declared) or x.type.dtype)


class StatePorts:
    """With `--stateful`, the caller holds each state between runs."""

    def __init__(self, enabled: bool, names: Names) -> None:
        self.first: list[Port] = []
        self.last: dict[str, Value] = {}
        self._enabled = enabled
        self._names = names
        self._layers: set[str] = set()

    def open(self, layer: str, b: Builder, shapes: Sequence[Shape]) -> list[Port]:
        if not self._enabled:
            b.graph.warn(
                f"layer {layer!r} is stateful, but here it starts from zeros on every run; "
                "if the target has ports for a state, --stateful gives it as further inputs and "
                "outputs"
            )
            return []
        if layer in self._layers or any(shape[0] != BATCH for shape in shapes):
            raise UnsupportedError(
                "its state cannot be carried, since it runs more than once for a batch"
            )
        self._layers.add(layer)
        ports = []
        for position, shape in enumerate(shapes):
            name = self._names.claim(f"{layer}_state_{position}")
            ports.append(Port(name, b.add(ops.Input(TensorType(shape)), name=name), state=name))
        self.first += ports
        return ports

    def close(self, graph: Graph, needed: set[Node]) -> None:
        """Adds the ports after the ordinary ones; outputs only for states that `needed` has."""
        graph.inputs += self.first
        for port in self.first:
            if port.value.node in needed:
                name = self._names.claim(f"{port.name}_out")
                graph.outputs.append(Port(name, self.last[port.state], state=port.state))


def _given_shapes(ends: Sequence[Terminal], options: LoadOptions) -> list[InputShape | None]:
    shapes = options.input_shapes
    names = [end.name for end in ends]
    if not isinstance(shapes, Mapping):
        if len(shapes) > len(ends):
            raise UsageError(
                f"--input-shape is given {len(shapes)} times, but the model's inputs are {names}"
            )
        return [*shapes, *[None] * (len(ends) - len(shapes))]
    layer_names = [end.ref.call.layer.name for end in ends]
    for name in shapes:
        if name not in names and name not in layer_names:
            raise UsageError(f"--input-shape: {unknown_name('input', name, names)}")
    return [shapes.get(a, shapes.get(b)) for a, b in zip(names, layer_names, strict=True)]


def _input_shape(graph: Graph, spec: LayerSpec, given: InputShape | None) -> InputShape:
    declared = _declared_shape(spec)
    if given is None:
        assert declared is not None
        return declared
    if not is_shape(given):
        raise UsageError(f"--input-shape needs positive sizes, not {brief(given)}")
    if declared is None:
        return given
    if len(given) != len(declared):
        raise UsageError(
            f"--input-shape gives {len(given)} sizes for {spec.name!r}, whose shape without the "
            f"batch is {tuple(declared)}"
        )
    if any(old and new != old for old, new in zip(declared, given, strict=True)):
        graph.warn(f"input {spec.name!r} was saved as {tuple(declared)}, and is now {tuple(given)}")
    return given


def _declared_shape(spec: LayerSpec) -> InputShape | None:
    """The input's saved shape without the batch axis, if it has one."""
    shape = spec.config.get("batch_shape") or spec.config.get("batch_input_shape")
    if shape is None:
        return None
    if not isinstance(shape, list) or not shape or not is_shape(shape[1:]):
        raise ConfigError(f"{spec} has the impossible shape {brief(shape)}")
    return shape[1:]


def is_shape(sizes: Any) -> bool:
    return (
        isinstance(sizes, list | tuple)
        and len(sizes) < _MAX_RANK
        and all(
            size is None or (type(size) is int and 0 < size <= limits.MAX_SIZE) for size in sizes
        )
    )


def _declared_dtype(spec: LayerSpec) -> DType | None:
    name = spec.config.get("dtype")
    return _DTYPES.get(name) if isinstance(name, str) else None
