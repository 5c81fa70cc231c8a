"""`--start-at` and `--start-after`: tensors in the middle of a model become its inputs.

The layers before them are still lowered, since weights are paired with layers by position. Nothing
reads their results, so `trim` deletes them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kcc.compiler import ops
from kcc.compiler.errors import UsageError, unknown_name
from kcc.compiler.ir.graph import Graph, Port, Value, operands_first
from kcc.compiler.ir.types import BATCH, Dim, DType, Sym, TensorType
from kcc.compiler.keras.dialects import text_layers
from kcc.compiler.keras.dialects.values import plain_setting
from kcc.compiler.keras.lowering.inliner import Result
from kcc.compiler.keras.lowering.ports import is_shape
from kcc.compiler.keras.model import Call, LayerSpec, ModelSpec, Names, Ref, dicts_in, leaves
from kcc.compiler.keras.options import InputShape, LoadOptions


class Starts:
    def __init__(self, graph: Graph, root: LayerSpec, options: LoadOptions, names: Names) -> None:
        assert root.model
        self._graph, self._names = graph, names
        self._specs = {spec.path: spec for spec in root.walk()}
        self._own_inputs = {end.ref.call: end.name for end in root.model.inputs}
        calls = list(_calls_in(root.model, {}))
        self._readers: dict[Ref, LayerSpec | None] = {}
        """The tensors that become inputs, in order, each with a layer that reads it."""
        for call, refs in _matching("--start-at", options.start_at, calls):
            self._readers |= dict.fromkeys(refs, call.layer)
        for call, _ in _matching("--start-after", options.start_after, calls):
            self._readers.setdefault(Ref(call), None)
        self._ports: dict[str, list[Port]] = {self._name(ref): [] for ref in self._readers}
        self._replaced: list[Value] = []
        self._sizes: dict[Dim, Dim] = {}
        self._shapes = self._by_name(options)
        made = {self._name(ref) for ref in self._readers if ref.call not in self._own_inputs}
        self.other_options = replace(
            options, input_shapes={k: v for k, v in self._shapes.items() if k not in made}
        )
        """Without the shapes of the new inputs."""

    def _name(self, ref: Ref) -> str:
        suffix = f"_{ref.index}" if ref.index else ""
        return self._own_inputs.get(ref.call) or ref.call.layer.path + suffix

    def _by_name(self, options: LoadOptions) -> Mapping[str, InputShape]:
        shapes, names = options.input_shapes, list(self._ports)
        if isinstance(shapes, Mapping):
            return shapes
        if len(shapes) > len(names):
            raise UsageError(
                f"--input-shape is given {len(shapes)} times, but the model starts at {names}"
            )
        return dict(zip(names, shapes, strict=False))

    def cut(self, call: Call, results: list[Result]) -> list[Result]:
        """The results of a call, with new inputs in the place of those that the model starts at."""
        found = list(results)
        for index, result in enumerate(results):
            ref = next((x for x in (Ref(call, index), Ref(call)) if x in self._readers), None)
            if ref and isinstance(result.value, Value) and not result.value.is_constant:
                found[index] = self._input_for(ref, result)
        return found

    def _input_for(self, ref: Ref, old: Result) -> Result:
        """A mask that comes with the tensor becomes an input too."""
        name = self._name(ref)
        type_ = self._type(ref, old.value)
        self._replaced.append(old.value)
        if type_ is None:
            reason = (
                f"the file does not give the shape of its result; give --input-shape {name}=D,D"
            )
            unknown = ops.Opaque(ref.call.layer.stored_class, reason, remedy=ops.Remedy.SIZES)
            return Result(self._graph.add(unknown, (), name, (ref.call.layer.path,)).result)
        value, mask = self._add(ref, name, type_), old.mask
        if mask is not None:
            mask = self._add(ref, f"{name}_mask", TensorType(type_.shape[: mask.rank], DType.BOOL))
        return Result(value, mask, old.keras_type)

    def _add(self, ref: Ref, name: str, type_: TensorType) -> Value:
        name = self._names.claim(name)
        value = self._graph.add(ops.Input(type_), (), name, (ref.call.layer.path,)).result
        self._ports[self._name(ref)].append(Port(name, value))
        return value

    def _type(self, ref: Ref, old: Value) -> TensorType | None:
        name, type_ = self._name(ref), self._known_type(old) or self._recorded_type(ref)
        if type_ and type_.shape[:1] != (BATCH,):
            raise UsageError(f"the model cannot start at {name!r}, whose first axis is no batch")
        sizes: list[Dim] = list(type_.shape[1:]) if type_ else []
        if (given := self._shapes.get(name)) is not None:
            if not is_shape(given) or (type_ and len(given) != len(sizes)):
                raise UsageError(f"--input-shape gives {tuple(given)} for {name!r}, of {type_}")
            sizes = [size or Sym((f"{name}:{axis}",)) for axis, size in enumerate(given)]
        elif type_ is None:
            return None
        for size in sizes:  # a new input's sizes no longer follow from those of the old ones
            fresh = size if isinstance(size, int) else Sym((f"S{len(self._sizes) + 1}",))
            self._sizes.setdefault(size, fresh)
        shape = (BATCH, *(self._sizes[size] for size in sizes))
        return TensorType(shape, type_.dtype if type_ else DType.FLOAT32)

    def _known_type(self, value: Value) -> TensorType | None:
        if value.type.dtype is not DType.UNKNOWN:
            return value.type
        spec = self._specs.get(value.node.origin)
        if spec is None or spec.class_name not in text_layers.CLASSES:
            return None
        about = text_layers.describe(spec.class_name, spec.config)
        for key in ("vocabulary", "idf_weights"):
            if about.get(key, ()) is None:
                self._graph.warn(
                    f"kcc cannot read the {key} of {spec} from this file, so the report has null; "
                    "save the model as .keras, or ask the layer in Keras"
                )
        known = [x.shape for x in value.node.operands if x.type.dtype is not DType.UNKNOWN]
        type_ = text_layers.result_type(spec.class_name, spec.config, next(iter(known), None))
        return type_ and type_.with_shape(
            tuple(n if isinstance(n, int) or n == BATCH else Sym((spec.path,)) for n in type_.shape)
        )

    def _recorded_type(self, ref: Ref) -> TensorType | None:
        """Keras 3 saves the type of each call's tensors, and the shape that built each layer."""
        architecture, reader = self._graph.info.source_config, self._readers[ref]
        history = [ref.call.layer.name, 0, ref.index or 0]
        record: Any = next(
            (x for x in dicts_in(architecture) if x.get("keras_history") == history), None
        )
        if record is None and reader:
            built = text_layers.entries_by_name(architecture).get(reader.name, {})
            shapes = (x.get("input_shape") for x in dicts_in(built.get("build_config")))
            record = {"shape": next(shapes, None)}
        shape = plain_setting(record.get("shape")) if record else None
        if not shape or not is_shape(shape):
            return None
        sizes = [n or Sym((f"{self._name(ref)}:{axis}",)) for axis, n in enumerate(shape[1:])]
        dtype = record.get("dtype")
        is_known = dtype in ("int32", "int64", "uint8", "bool")
        return TensorType((BATCH, *sizes), DType(dtype) if is_known else DType.FLOAT32)

    def add_ports(self) -> None:
        """Those that were asked for come first, and then the model's own."""
        graph = self._graph
        own = {port.name: [port] for port in graph.inputs}
        first = [port for name, ports in self._ports.items() for port in ports or own.pop(name, [])]
        graph.inputs = first + [port for (port,) in own.values()]
        needed = set(operands_first(port.value.node for port in graph.outputs))
        before = set(operands_first(value.node for value in self._replaced))
        for name, (port,) in own.items():
            if port.value.node in needed and port.value.node in before:
                graph.warn(f"input {name!r} stays, since it also reaches the outputs another way")


def _calls_in(model: ModelSpec, outer: Mapping[Call, Ref]) -> Iterator[tuple[Call, list[Ref]]]:
    """Each call and the tensors it reads. `outer` has those that a nested model was called on."""
    for call in model.calls:
        given = (x for x in leaves([call.arguments, call.keywords]) if isinstance(x, Ref))
        refs = [outer.get(ref.call, ref) for ref in given]
        yield call, refs
        if inner := call.layer.model:
            inputs = (end.ref.call for end in inner.inputs)
            yield from _calls_in(inner, dict(zip(inputs, refs, strict=False)))


def _matching(
    flag: str, wanted: str | None, calls: list[tuple[Call, list[Ref]]]
) -> list[tuple[Call, list[Ref]]]:
    """A layer's whole name, or else a pattern. A nested layer is "model/layer", or its own name."""
    if wanted is None:
        return []
    specs = list(dict.fromkeys(call.layer for call, _ in calls))
    found = [x for x in specs if x.path == wanted] or [x for x in specs if x.name == wanted]
    try:
        found = found or [x for x in specs if re.match(wanted, x.path)]
        found = found or [x for x in specs if re.match(wanted, x.name)]
    except (re.error, OverflowError) as error:
        raise UsageError(f"{flag} {wanted!r} is no name or regular expression: {error}") from None
    if not found:
        raise UsageError(f"{flag}: {unknown_name('layer', wanted, [x.path for x in specs])}")
    chosen = set(found) - {part for spec in found for part in spec.walk()[1:]}
    return [(call, refs) for call, refs in calls if call.layer in chosen]
