"""Reads the text that `printer` writes, and executes none of it. See docs/reference/ir.md."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kcc.compiler import limits, ops
from kcc.compiler.errors import InputError, NoDataError, TypeRuleError, UnsupportedError
from kcc.compiler.ir import syntax
from kcc.compiler.ir.fields import FieldReader, body_names
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.scanner import Reference, Scanner, Term
from kcc.compiler.ir.types import Array, Axes, DType, TensorType, known
from kcc.compiler.ir.weights import Origin, Parameter, Weight

_WEIGHT_OPERANDS: dict[type, slice] = {
    ops.Conv: np.s_[1:],
    ops.ConvTranspose: np.s_[1:],
    ops.Recurrent: np.s_[1:4],
}
"""Those that must be constant, which a type rule cannot ask for."""
_LOAD_FIELDS = dict.fromkeys(("weight", "literal", "elided", "positive", "sensitive"), bool)


class Constant(NamedTuple):
    """What the text says of one result of a Load."""

    weight: Weight
    """It has the shape and the stored type. Unless `has_value`, reading it raises `InputError`."""
    has_value: bool
    is_positive: bool
    """Whether the text asks that random values for it be positive, as a variance must be."""

    def with_data(self, read: Callable[[], Array]) -> Weight:
        """The same weight, with this as its data."""
        old = self.weight
        new = Weight(
            old.shape,
            read,
            dtype=old.dtype,
            name=old.name,
            parameter=old.parameter,
            origin=old.origin,
        )
        new.precision_sensitive = old.precision_sensitive
        return new


WeightSource = Callable[[Constant], Weight]


def parse_graph(text: str, source: str = "<text>", weights: WeightSource | None = None) -> Graph:
    """The graph in `text`. A fault raises `InputError` with `source`, the line and the column.

    `weights` supplies each constant's Weight, and is called in the order of
    `printer.weights_in_order`. Bodies share the graph's `info`. The text does not hold warnings,
    `layer_outputs`, or what only training needs.
    """
    return _Parser(Scanner(text, source), weights).file()


class _WrittenPort(NamedTuple):
    at: int
    name: str
    reference: Reference
    axes: Axes | None
    state: str


_Scope = dict[tuple[str, int | None], Value]


class _Parser:
    def __init__(self, scanner: Scanner, weights: WeightSource | None) -> None:
        self._in = scanner
        self._fields = FieldReader(scanner)
        self._weights = weights
        self._nodes = 0
        self._varying: set[Node] = set()
        """The inputs, and all that is computed from them."""

    def file(self) -> Graph:
        s = self._in
        if not s.accept_word("graph"):
            raise s.expected("'graph'")
        info = ModelInfo(s.name("the graph's name"), s.source, syntax.CONTAINER)
        graph = self._graph(dataclasses.replace(info, has_weights=self._weights is not None), 0)
        if s.sees("graph"):
            raise s.error(
                "a second graph starts here, and kcc reads one. Delete the others, or dump with "
                "--dump-dir, which writes a file for each pass"
            )
        if not s.at_end:
            raise s.expected("the end of the text")
        return graph

    def _graph(self, info: ModelInfo, depth: int) -> Graph:
        s, graph = self._in, Graph(info)
        if depth > limits.MAX_MODEL_DEPTH:
            raise s.error("bodies are nested too deeply")
        s.expect("(")
        inputs = s.until(")", self._port)
        s.expect("{")
        scope: _Scope = {}
        unbound: dict[Value, int] = {}
        while not s.accept_word("return"):
            if not s.sees("%"):
                raise s.expected("a node, such as %y = Flatten(%x) : f32[N,4], or 'return'")
            at, node = s.at, self._node(graph, scope, depth)
            if isinstance(node.op, ops.Input):
                unbound[node.result] = at
        outputs = s.separated(self._port)
        s.expect("}")
        graph.inputs, graph.outputs = self._ports(inputs, scope), self._ports(outputs, scope)
        for written, port in zip(inputs, graph.inputs, strict=True):
            if unbound.pop(port.value, None) is None:
                raise s.error(
                    f"{written.reference} must be an Input of this port alone", written.at
                )
        if unbound:
            raise s.error("this Input is not among the graph's ports", min(unbound.values()))
        ends = [Counter(port.state for port in side) for side in (inputs, outputs)]
        for written in (*inputs, *outputs):
            if written.state and any(side[written.state] != 1 for side in ends):
                raise s.error(f"state {written.state!r} needs one input and one output", written.at)
        return graph

    def _port(self) -> _WrittenPort:
        s = self._in
        at, name = s.at, s.name("a port, such as x=%x")
        s.expect("=")
        reference, axes, state = s.reference(), None, ""
        if s.accept_word("axes"):
            s.expect("=")
            axes = self._fields.value("axes", s.term(), Axes)
        if s.accept_word("state"):
            s.expect("=")
            state = s.name("the state's name")
        return _WrittenPort(at, name, reference, axes, state)

    def _ports(self, written: list[_WrittenPort], scope: _Scope) -> list[Port]:
        ports: dict[str, Port] = {}
        for at, name, reference, axes, state in written:
            value = self._value(reference, scope)
            if name in ports:
                raise self._in.error(f"two ports are named {name!r}", at)
            if axes is not None and sorted(axes) != list(range(value.rank)):
                raise self._in.error(f"axes must be an order of the axes of {value.type}", at)
            ports[name] = Port(name, value, axes, state)
        return list(ports.values())

    def _value(self, reference: Reference, scope: _Scope) -> Value:
        if value := scope.get((reference.name, reference.position)):
            return value
        raise self._in.error(f"{reference} is not defined before it is used", reference.at)

    def _node(self, graph: Graph, scope: _Scope, depth: int) -> Node:
        s = self._in
        self._nodes += 1
        if self._nodes > limits.MAX_NODES:
            raise s.error(f"the graph has more than {limits.MAX_NODES:,} nodes")
        results = s.separated(s.reference)
        s.expect("=")
        at = s.at
        kind = self._fields.find_class(Op, s.name("an op"), at)
        groups: list[dict[str, Term]] = [{}]
        if s.accept("<"):
            groups = s.separated(s.fields, ";") if kind is ops.Load else [s.fields()]
            s.expect(">")
        operands = (
            [self._value(x, scope) for x in s.until(")", s.reference)] if s.accept("(") else []
        )
        s.expect(":")
        types = s.separated(lambda: (s.at, s.type()))
        if len(types) != len(results):
            raise s.error(
                f"{len(results)} results need as many types, not {len(types)}", types[0][0]
            )
        name, layers = results[0].name, s.layers()
        if kind is ops.Load:
            op: Op = self._load(results, groups, types)
        else:
            given: dict[str, object] = {"type": types[0][1]} if issubclass(kind, ops.Input) else {}
            for body in body_names(kind):
                if not s.accept_word(body):
                    raise s.expected(f"the {kind.__name__}'s {body}(...) {{...}}")
                given[body] = self._graph(graph.info, depth + 1)
            op = self._fields.build(kind, groups[0], at, **given)
        if graph.has_name(name):
            raise s.error(f"{results[0]} is defined twice", results[0].at)
        layers = syntax.implied_layers(name, depth > 0) if layers is None else layers
        node = self._add(graph, op, operands, name, layers, at)
        if isinstance(op, ops.Input) or any(x.node in self._varying for x in operands):
            self._varying.add(node)
        if len(node.results) != len(results):
            problem = f"this {kind.__name__} has {len(node.results)} results, not {len(results)}"
            raise s.error(problem, results[0].at)
        for value, reference, (type_at, type_) in zip(node.results, results, types, strict=True):
            # A rewrite may have changed how an operand's dynamic size is spelt, but not this type.
            if not value.type.fits(type_):
                raise s.error(f"{reference} is {value.type}, not {type_}", type_at)
            value.type = type_
            self._define(graph, value, reference, scope)
        return node

    def _add(
        self,
        graph: Graph,
        op: Op,
        operands: list[Value],
        name: str,
        layers: tuple[str, ...],
        at: int,
    ) -> Node:
        if isinstance(op, ops.Opaque) and op.results > limits.MAX_RESULTS:
            raise self._in.error(f"a node has at most {limits.MAX_RESULTS:,} results", at)
        weights = operands[_WEIGHT_OPERANDS.get(type(op), np.s_[:0])]
        if any(x.node in self._varying for x in weights):
            raise self._in.error(f"{type(op).__name__}: its weights must be constants", at)
        try:
            return graph.add(op, operands, name, layers)
        except (TypeRuleError, UnsupportedError) as error:
            raise self._in.error(f"{type(op).__name__}: {error}", at) from None

    def _define(self, graph: Graph, value: Value, reference: Reference, scope: _Scope) -> None:
        node, (at, name, position) = value.node, reference
        if position is not None:
            if (name, position) != (node.name, value.index) or len(node.results) == 1:
                raise self._in.error("several results are numbered %a#0, %a#1 and so on", at)
        elif len(node.results) > 1:
            if value.index and graph.has_name(name):
                raise self._in.error(f"{reference} is defined twice", at)
            graph.label(value, name)
        scope[name, position] = value

    def _load(
        self,
        results: list[Reference],
        groups: list[dict[str, Term]],
        types: list[tuple[int, TensorType]],
    ) -> ops.Load:
        if len(groups) not in (1, len(results)):
            problem = f"give one group of fields for all {len(results)} results, or one for each"
            raise self._in.error(problem, results[0].at)
        each = zip(results, groups * (len(results) // len(groups)), types, strict=True)
        constants = [self._constant(result, fields, *typed) for result, fields, typed in each]
        return ops.Load(tuple(self._weights(c) if self._weights else c.weight for c in constants))

    def _constant(
        self, result: Reference, fields: dict[str, Term], at: int, type_: TensorType
    ) -> Constant:
        s, shape = self._in, known(type_.shape)
        if shape is None or type_.dtype is DType.UNKNOWN or math.prod(shape) > limits.MAX_SIZE:
            raise s.error(
                f"a constant has known sizes, and {limits.MAX_SIZE:,} elements at most", at
            )
        others = {key: term for key, term in fields.items() if key != "value"}
        said = self._fields.values("Load", others, _LOAD_FIELDS | {"stored": str, "value": float})
        if "stored" in said and (said["stored"] != "f16" or type_.dtype is not DType.FLOAT32):
            raise s.error("the only stored type is f16, for f32", fields["stored"].at)
        dtype = np.dtype(np.float16 if "stored" in said else type_.dtype)
        has_value = "value" in fields
        is_elided = said.get("elided", False) and not has_value
        if has_value:
            read = self._literal(fields["value"], shape, dtype)
        else:
            read = _absent(s.source, result, is_elided)
        if is_elided:  # it counts as the model's, so that no pass takes it for cheap to read
            weight = Weight(shape, read, dtype=dtype, name=result.name)
            weight.elided = True
        elif has_value and not said.get("weight"):
            origin = Origin.LITERAL if said.get("literal") else Origin.SYNTHETIC
            weight = Weight(shape, read, dtype=dtype, origin=origin)
        else:
            weight = Weight(shape, read, dtype=dtype, name=result.name, parameter=Parameter())
        weight.precision_sensitive = said.get("sensitive", False)
        return Constant(weight, has_value, said.get("positive", False))

    def _literal(self, term: Term, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], Array]:
        size, items = math.prod(shape), [term] if term.items is None else term.items
        if term.items is not None and len(items) != size:
            raise self._in.error(f"give one number or {size:,}, not {len(items):,}", term.at)
        if size > limits.MAX_SYNTHETIC_ELEMENTS:
            problem = f"a value fills {limits.MAX_SYNTHETIC_ELEMENTS:,} elements at most"
            raise self._in.error(problem, term.at)
        kind = {"f": float, "b": bool}.get(dtype.kind, int)
        try:
            with np.errstate(over="raise"):
                data = np.array([self._fields.value("value", item, kind) for item in items], dtype)
        except (OverflowError, FloatingPointError):
            raise self._in.error(f"this is out of the range of {dtype}", term.at) from None
        return lambda: np.broadcast_to(data, size).reshape(shape).copy()


def _absent(source: str, result: Reference, is_elided: bool) -> Callable[[], Array]:
    def read() -> Array:
        if is_elided:
            raise InputError(
                f"{source}: the constant {result} was too large to print, so its value is not in "
                "the text. Write it as Load<value=[...]>, or compile the model itself"
            ) from NoDataError()
        raise InputError(
            f"{source}: the text of a graph has no weights, and {result} is needed. "
            "Give --init-weights for random ones, or compile the model itself"
        ) from NoDataError()

    return read
