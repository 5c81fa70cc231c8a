"""Lowers the calls of a model one by one, inlining nested models and passing masks along."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import limits, ops
from kcc.compiler.errors import (
    InternalError,
    KccError,
    TypeRuleError,
    UnknownNameError,
    UnsupportedError,
    cause_of,
)
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, LayerOutput, Value
from kcc.compiler.ir.types import BATCH, DType, Shape, TensorType, expect
from kcc.compiler.ir.weights import Origin, Weight
from kcc.compiler.keras.dialects.namesakes import suspicion
from kcc.compiler.keras.lowering.faults import READS_TEXT, Fault, fault_of_call, fault_of_class
from kcc.compiler.keras.lowering.invocation import invoke
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.modes import Modes
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.lowering.ports import StatePorts, conform
from kcc.compiler.keras.lowering.precision import (
    FLOAT64,
    KerasTypes,
    declared_type,
    warning_of_integer_layer,
)
from kcc.compiler.keras.model import (
    Call,
    ConfigError,
    LayerSpec,
    Names,
    Ref,
    leaves,
    map_leaves,
)

TracedLowering = Callable[[LayerSpec, Builder, list[Any], dict[str, Any], bool], list[Value] | None]
"""Lowers a call from the layer's function in a SavedModel. The flag says that a mask reaches it."""

_FIRST_PARAMETERS = ("inputs", "sequences")
_MAIN_OPS = (ops.Linear, ops.SpatialOp, ops.Recurrent, ops.Attention, ops.BatchNorm, ops.Normalize)
_TRIAL_SHAPES: list[Shape] = [(BATCH, *[32] * axes) for axes in (1, 2, 3, 4)]


@dataclass
class Result:
    """What a call returns. Only ops, Lambdas and traced code return anything but a `Value`."""

    value: Any
    mask: Value | None = None
    keras_type: str = ""
    """The element type in Keras, if it is one that the IR lacks."""

    @property
    def is_unknown(self) -> bool:
        return isinstance(self.value, Value) and self.value.type.dtype is DType.UNKNOWN


class Inliner:
    def __init__(
        self,
        graph: Graph,
        parser: Parser,
        states: StatePorts,
        inference: bool = False,
        traced: TracedLowering | None = None,
    ) -> None:
        self._traced = traced
        self.graph = graph
        self.parser = parser
        self.states = states
        self.returned: dict[LayerSpec, list[Any]] = {}
        """Each layer's results through all its calls; layers inside wrappers are left out."""
        self.keras_types = KerasTypes()
        self.cut: Callable[[Call, list[Result]], list[Result]] = lambda call, results: results
        """Puts new inputs in the place of the results that the model is to start at."""
        self._strings: set[Value] = set()
        """The IR has no strings, so these inputs pass for floats."""
        self._calls = 0
        self._modes = Modes(parser.dialect, inference)

    def inline(
        self,
        spec: LayerSpec,
        inputs: Sequence[Result],
        training: bool | None = None,
        wrapper: Builder | None = None,
    ) -> list[list[Result]]:
        """The results for each output of a model. Inside a wrapper, its builder adds the nodes."""
        model = spec.model
        assert model is not None
        results = {end.ref.call: [x] for end, x in zip(model.inputs, inputs, strict=True)}
        for call, (x,) in results.items():
            if call.layer.config.get("dtype") == "string" and isinstance(x.value, Value):
                self._strings.add(x.value)

        def fetch(item: Any) -> Any:
            return _fetch(results, item) if isinstance(item, Ref) else item

        for call in model.calls:
            arguments, keywords = map_leaves(fetch, (call.arguments, call.keywords))
            layer = Layer(call.layer, self, self._modes.of_call(call.layer, keywords, training))
            if wrapper:
                results[call] = self._lower_inside(layer, wrapper, arguments, keywords)
            else:
                found = self._lower_outside(layer, call, arguments, keywords)
                results[call] = self.cut(call, found)
        return [list(leaves(fetch(end.ref))) for end in model.outputs]

    def call_sublayer(
        self,
        layer: Layer,
        b: Builder,
        arguments: Sequence[Any],
        masks: Sequence[Value | None],
        keywords: dict[str, Any],
    ) -> tuple[list[Value], list[Value | None]]:
        pending = iter(masks)

        def with_mask(item: Any) -> Any:
            return Result(item, next(pending, None)) if isinstance(item, Value) else item

        results = self._lower_inside(layer, b, *map_leaves(with_mask, (list(arguments), keywords)))
        return [as_value(b, x.value) for x in results], [x.mask for x in results]

    def record(self, spec: LayerSpec, results: Sequence[Result]) -> None:
        returned = self.returned.setdefault(spec, [])
        for result in results:
            if isinstance(result.value, Value):
                result.value.layer_outputs.append(LayerOutput(spec.path, len(returned)))
            returned.append(result.value)

    def _lower_outside(
        self, layer: Layer, call: Call, arguments: list[Any], keywords: dict[str, Any]
    ) -> list[Result]:
        spec = layer.spec
        b = Builder(self.graph, (spec.path,))
        given = _results_in((arguments, keywords))
        inputs = [x for item in given for x in (item.value, item.mask) if isinstance(x, Value)]
        unknown = [x for x in inputs if x.type.dtype is DType.UNKNOWN]
        fault = fault_of_class(spec)
        is_text = not self._strings.isdisjoint(inputs)
        if is_text and spec.lowering and spec.lowering.built_in:
            fault = READS_TEXT
        results = None
        try:
            if not fault and (spec.model or not unknown):
                results = self._lower(layer, b, arguments, keywords, None)
            elif not fault:
                fault = self._hidden_fault(layer, arguments, keywords)
        except (UnsupportedError, TypeRuleError, ConfigError) as error:
            if spec.model and isinstance(error, ConfigError):
                raise  # it names a layer inside already
            fault = fault_of_call(spec, error, self.graph, self.parser.dialect)
        if fault and self._traced and not (unknown or is_text) and _is_left_to_kcc(spec):
            b = Builder(self.graph, (spec.path,))
            try:
                results = self._lower_traced(layer, b, arguments, keywords)
            except UnsupportedError as error:
                fault = fault._replace(reason=f"{fault.reason}; {error}")
        if results is None:
            reason, remedy = fault or ("", ops.Remedy.NONE)
            node = b.add_node(ops.Opaque(spec.stored_class, reason, call.results, remedy), *inputs)
            results = [Result(value) for value in node.results]
        elif not spec.model:
            self._follow_types(layer, b, given, results)
        _name_main_node(b, spec, results)
        self.record(spec, results)
        return results

    def _lower_traced(
        self, layer: Layer, b: Builder, arguments: list[Any], keywords: dict[str, Any]
    ) -> list[Result] | None:
        """From the layer's function in a SavedModel, if there is one for this call."""

        def unwrap(item: Any) -> Any:
            item = _array_as_result(item)
            return as_value(b, item.value) if isinstance(item, Result) else item

        has_mask = any(item.mask for item in _results_in((arguments, keywords)))
        arguments, keywords = map_leaves(unwrap, (arguments, keywords))
        keywords["training"] = bool(layer.training)
        values = self._traced and self._traced(layer.spec, b, arguments, keywords, has_mask)
        return [Result(value) for value in values] if values else None

    def _follow_types(
        self, layer: Layer, b: Builder, given: list[Result], results: list[Result]
    ) -> None:
        before = {x.value: x.keras_type for x in given if isinstance(x.value, Value)}
        floats = (x for x, keras_type in before.items() if keras_type in ("", FLOAT64))
        if warning := warning_of_integer_layer(layer.spec, floats, self.parser.dialect):
            b.graph.warn(warning)
        if any(before.values()) or any(layer.casts.values()) or declared_type(layer.spec):
            types = self.keras_types.follow(layer.spec, before, b.added, layer.casts)
            for result in results:
                if isinstance(result.value, Value):
                    result.keras_type = types.get(result.value, "")

    def _hidden_fault(
        self, layer: Layer, arguments: list[Any], keywords: dict[str, Any]
    ) -> Fault | None:
        """What is wrong with a layer that comes after an unknown one, whatever that returns.

        It is lowered in a scratch graph, on a tensor of each likely rank, until one fits.
        """
        if layer.spec.lowering is None or not layer.spec.lowering.built_in:
            return None
        fault = None
        for shape in _TRIAL_SHAPES:
            spec = replace(layer.spec, variables={}, sublayers={})
            trial = Inliner(Graph(), self.parser.for_trial(), StatePorts(False, Names()))
            b = Builder(trial.graph)
            call = map_leaves(partial(_stand_in, b, shape), (arguments, keywords))
            try:
                trial._lower(Layer(spec, trial, layer.training), b, call[0], call[1], b)
            except (KccError, TypeRuleError, ConfigError) as error:
                # A function refuses the wrong shape too, which may be the stand-in's fault.
                kind = UnknownNameError if spec.takes_objects else UnsupportedError
                if cause_of(error, kind) or suspicion(spec, self.parser.dialect):
                    fault = fault or fault_of_call(spec, error, self.graph, self.parser.dialect)
            else:
                return None
        return fault

    def _lower_inside(
        self, layer: Layer, b: Builder, arguments: list[Any], keywords: dict[str, Any]
    ) -> list[Result]:
        try:
            if fault := fault_of_class(layer.spec):
                layer.refuse(fault.reason)
            return self._lower(layer, b, arguments, keywords, b)
        except (UnsupportedError, TypeRuleError, ConfigError) as error:
            if layer.spec.model:
                raise
            kind = TypeRuleError if isinstance(error, TypeRuleError) else type(error)
            raise kind(f"in {layer.spec}: {error}") from error

    def _lower(
        self,
        layer: Layer,
        b: Builder,
        arguments: list[Any],
        keywords: dict[str, Any],
        wrapper: Builder | None,
    ) -> list[Result]:
        self._calls += 1
        if self._calls > limits.MAX_NODES:
            raise ConfigError(f"the model makes over the limit of {limits.MAX_NODES:,} calls")
        spec = layer.spec
        for name in _FIRST_PARAMETERS:
            if name in keywords and not arguments and not spec.is_op:
                arguments = [keywords.pop(name)]
        if not spec.takes_objects:
            arguments = map_leaves(_array_as_result, arguments)
        masks = _masks(b, spec, arguments, keywords)

        def unwrap(item: Any) -> Any:
            if spec.takes_objects:
                return item.value if isinstance(item, Result) else item
            item = _array_as_result(item)
            if spec.traced and isinstance(item, Result) and hasattr(item.value, "imaginary"):
                return item.value  # a Complex, whose module most compiles need not import
            return as_value(b, item.value) if isinstance(item, Result) else item

        if spec.model:
            return self._lower_model(layer, b, _results_in(arguments[:1]), masks, wrapper)
        layer.masks = masks
        layer.keywords = map_leaves(unwrap, keywords)
        layer.keyword_masks = {k: v.mask for k, v in keywords.items() if isinstance(v, Result)}
        try:
            values, masks = invoke(layer, b, map_leaves(unwrap, arguments), self.parser.dialect)
        except (KccError, TypeRuleError, ConfigError, RecursionError):
            raise
        except Exception as error:
            raise InternalError(f"the lowering of {spec} failed: {error!r}") from error
        if layer.erases_masks:
            for item in _results_in((arguments, keywords)):
                item.mask = None
        return [Result(value, mask) for value, mask in zip(values, masks, strict=True)]

    def _lower_model(
        self,
        layer: Layer,
        b: Builder,
        given: list[Result],
        masks: list[Value | None],
        wrapper: Builder | None,
    ) -> list[Result]:
        assert layer.spec.model is not None
        declared = [end.ref.call.layer for end in layer.spec.model.inputs]
        expect(len(given) == len(declared), f"it takes {len(declared)} tensors, not {len(given)}")
        inputs = []
        for item, mask, source in zip(given, masks, declared, strict=False):
            x = as_value(b, item.value)
            x = x if self.parser.dialect.standalone else conform(b, x, source)
            inputs.append(item if x is item.value and mask is item.mask else Result(x, mask))
        return list(leaves(self.inline(layer.spec, inputs, layer.training, wrapper)))


def as_value(b: Builder, item: Any) -> Value:
    """What an op layer has returned, as a tensor."""
    if isinstance(item, Value):
        return item
    if hasattr(item, "as_value"):
        value: Value = item.as_value(b)
        return value
    if isinstance(item, np.ndarray | np.generic | int | float):
        return b.constant(Weight.of(item, origin=Origin.SYNTHETIC))
    raise UnsupportedError(f"a {type(item).__name__} stands where a tensor is needed")


def _is_left_to_kcc(spec: LayerSpec) -> bool:
    """The user's source or plugin says what a layer means, even where the file has its trace."""
    own = (x.traced or (x.lowering and not x.lowering.built_in) for x in spec.walk())
    return not spec.model and not any(own)


def _stand_in(b: Builder, shape: Shape, item: Any) -> Any:
    """An input of `b`'s graph in place of a tensor, with `shape` if the tensor's is unknown."""
    if not isinstance(item, Result) or isinstance(item.value, np.ndarray):
        return item
    is_typed = isinstance(item.value, Value) and not item.is_unknown
    return Result(b.add(ops.Input(item.value.type if is_typed else TensorType(shape))))


def _array_as_result(item: Any) -> Any:
    """A constant that a layer is called on is a tensor like any other."""
    return Result(item) if isinstance(item, np.ndarray) else item


def _results_in(structure: Any) -> list[Result]:
    return [item for item in leaves(structure) if isinstance(item, Result)]


def _fetch(results: dict[Call, list[Result]], ref: Ref) -> Result | list[Result]:
    found = results[ref.call]
    if ref.index is None:
        return found[0] if len(found) == 1 else found
    if ref.index < len(found):
        return found[ref.index]
    if found[-1].is_unknown:
        return found[-1]
    raise ConfigError(f"{ref.call.layer} has no result {ref.index}")


def _masks(
    b: Builder, spec: LayerSpec, arguments: list[Any], keywords: dict[str, Any]
) -> list[Value | None]:
    """One for each positional tensor: that of the `mask` keyword, or else its own."""
    masks = [item.mask for item in _results_in(arguments)]
    if spec.takes_objects and spec.class_name != "Lambda":
        return masks
    for position, given in zip(range(len(masks)), leaves(keywords.get("mask")), strict=False):
        if isinstance(given, Result) and given.is_unknown:  # only a nested model gets this far
            masks[position] = given.value
        elif isinstance(given, Result):
            masks[position] = b.cast(as_value(b, given.value), DType.BOOL)
        elif given is not None:
            raise UnsupportedError("its mask is a constant")
    return masks


def _name_main_node(b: Builder, spec: LayerSpec, results: Sequence[Result]) -> None:
    first = results[0].value
    nodes = [node for node in b.added if isinstance(node.op, _MAIN_OPS)]
    if not nodes and isinstance(first, Value) and not first.is_constant and first.node in b.added:
        nodes = [first.node]
    if nodes:
        b.graph.rename(nodes[-1], spec.path)
