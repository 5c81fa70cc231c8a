"""A SavedModel's signatures and its layers' functions, with what they capture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from kcc.compiler import limits
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import damage_reported
from kcc.compiler.keras.model import Names, leaves
from kcc.compiler.keras.stored import StoredGraph
from kcc.compiler.keras.traced.messages import (
    Callee,
    Endpoint,
    Function,
    Node,
    TensorSpec,
    counted,
    parse_nodes,
    specs_in,
    structure,
)
from kcc.compiler.keras.traced.schema import graphs

KERAS_CALL = "_default_save_signature"
"""What tf.keras traces of a model's call, whatever signatures it is saved with."""
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_WRITES = ("Assign", "ResourceScatter", "ResourceApply", "ResourceStridedSliceAssign", "Scatter")
_TABLE_IMPORTS = ("LookupTableImportV2", "InitializeTableV2")
_VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")


@dataclass(frozen=True, eq=False)
class Variable:
    weight: Weight


@dataclass(frozen=True, eq=False)
class Table:
    """A lookup table that is filled from two constants."""

    keys: Node
    values: Node


Capture = Variable | Table | Node | None
"""A `Node` is a constant, and None is any object that kcc cannot read."""


class Trace(NamedTuple):
    """A function as it was traced for some arguments. Its parameters are their tensors in order,
    and then what it captures.
    """

    function: str
    arguments: Any
    results: Any
    captured: Sequence[int]


class Signature(NamedTuple):
    inputs: Mapping[str, TensorSpec]
    """By the function's parameter."""
    outputs: Mapping[str, int]
    """The position of each among the function's results."""
    function: Function
    captures: Mapping[str, Capture]
    """By each other parameter."""


class Program:
    def __init__(self, stored: StoredGraph) -> None:
        self.label = stored.label
        self._stored = stored
        self._functions: dict[str, Function] = {}
        self._variables: dict[int, Variable] = {}
        self._writes: dict[Function, dict[str, str]] = {}
        with damage_reported(self.label):
            self._graph = graph = graphs.MetaGraphDef.FromString(stored.read())
            self._objects = counted(graph.object_graph_def.nodes, "objects")
            traces = counted(graph.object_graph_def.concrete_functions, "functions")
            self._traces = {entry.key: entry.value for entry in traces}
            self._library = {
                graphs.FunctionName.FromString(packed).signature.name: packed
                for packed in counted(graph.graph_def.library.function, "functions")
            }

    def __contains__(self, function: str) -> bool:
        return function in self._library

    def function(self, name: str) -> Function:
        if name not in self._functions:
            with damage_reported(self.label):
                self._functions[name] = function = Function.parse(self._library[name])
                _ = function.needed
        return self._functions[name]

    def callees(self, node: Node) -> list[Function]:
        names = [x for x in leaves(node.attributes) if isinstance(x, Callee)]
        names += [Callee(node.op)] if node.op in self._library else []
        return [self.function(name) for name in names if name in self._library]

    def writes(self, function: Function, depth: int = 0) -> dict[str, str]:
        """The parameters that are variables which it changes, each with the op that does."""
        if function not in self._writes and depth <= limits.MAX_CALL_DEPTH:
            self._writes[function] = found = {}
            for node in function.nodes.values():
                given = [function.origin(end).node for end in node.inputs]
                if node.op.startswith(_WRITES) and given:
                    found[given[0]] = node.op
                for callee in self.callees(node):
                    inner = self.writes(callee, depth + 1)
                    pairs = zip(given[node.op in BRANCHES :], callee.parameters, strict=False)
                    found |= {outer: inner[name] for outer, name in pairs if name in inner}
        return self._writes.get(function, {})

    def has_op(self, function: Function, pattern: str) -> bool:
        """Whether it, or any function that it calls, has such an op."""
        reached, pending = {function}, [function]
        while pending:
            for node in pending.pop().nodes.values():
                if re.fullmatch(pattern, node.op):
                    return True
                pending += [callee for callee in self.callees(node) if callee not in reached]
                reached.update(self.callees(node))
        return False

    def signature_names(self) -> list[str]:
        """Those that it was saved with, or if there are none, the saved object's functions."""
        with damage_reported(self.label):
            names = [x.key for x in self._graph.signature_def if not x.key.startswith("__saved")]
            return sorted(names or (name for name in self.children(0) if self._only_trace(name)))

    def signature(self, name: str) -> Signature | None:
        """A signature, or a function of the saved object that has one trace for inference."""
        with damage_reported(self.label):
            if not self._objects:
                return self._signature_of_graph(name)
            listed = self.children(0).get("signatures")
            number = None if listed is None else self.children(listed).get(name)
            trace = self._only_trace(name) if number is None else self.traces(number)[0]
            if trace is None:
                return None
            signature = self._as_signature(trace)
            return self._in_keras_order(signature if number is None else _unsorted(signature))

    def children(self, number: int) -> dict[str, int]:
        children = self._object(number).children if self._objects else ()
        return {child.local_name: child.node_id for child in children}

    def traces(self, number: int) -> list[Trace]:
        """Those of an object, if it is a function."""
        saved = self._object(number)
        names = [*saved.function.concrete_functions, saved.bare_concrete_function.name]
        return [self._trace(name) for name in names if name]

    def parameter_defaults(self, number: int) -> dict[str, Any]:
        """A function's positional parameters in Python, with `...` for one that has no default."""
        spec = self._object(number).function.spec
        names, _, _, defaults, *_ = structure(spec.fullargspec)
        defaults = defaults or []
        pairs = zip(names, [...] * (len(names) - len(defaults)) + defaults, strict=True)
        return dict(list(pairs)[spec.is_method :])

    def captures(self, trace: Trace) -> list[Capture]:
        return [self._captured(number) for number in trace.captured]

    def table(self, number: int) -> Table | None:
        """A table's initializer captures the table, its keys and its values, and imports them."""
        initializer = self.children(number).get("_initialize")
        for trace in [] if initializer is None else self.traces(initializer):
            function = self.function(trace.function)
            given = dict(zip(function.parameters, trace.captured, strict=False))
            for node in function.nodes.values():
                names = [function.origin(end).node for end in node.inputs[1:]]
                if node.op in _TABLE_IMPORTS and len(names) == 2 and given.keys() >= set(names):
                    keys, values = (self._constant(given[name]) for name in names)
                    return Table(keys, values) if keys and values else None
        return None

    def _object(self, number: int) -> Any:
        return graphs.SavedObject.FromString(self._objects[number])

    def _trace(self, name: str) -> Trace:
        saved = graphs.SavedConcreteFunction.FromString(self._traces[name])
        arguments, results = structure(saved.input_signature), structure(saved.output_signature)
        return Trace(name, arguments, results, saved.bound_inputs)

    def _only_trace(self, attribute: str) -> Trace | None:
        number = self.children(0).get(attribute)
        traces = [] if number is None else self.traces(number)
        if len(traces) > 1:  # Keras traces for training too
            traces = [x for x in traces if not any(item is True for item in leaves(x.arguments))]
        return traces[0] if len(traces) == 1 else None

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return parse_nodes(self._graph.graph_def.node)

    def _constant(self, number: int) -> Node | None:
        saved = self._object(number)
        return self._nodes[saved.constant.name] if saved.HasField("constant") else None

    def _captured(self, number: int) -> Capture:
        if not self._object(number).HasField("variable"):
            return self._constant(number) or self.table(number)
        if number not in self._variables:
            self._variables[number] = Variable(self._stored.variable(number))
        return self._variables[number]

    def _as_signature(self, trace: Trace) -> Signature:
        function, captures = self.function(trace.function), self.captures(trace)
        own = function.parameters[: len(function.parameters) - len(captures)]
        specs = specs_in(leaves(trace.arguments))
        # A sparse or ragged tensor is several parameters, and has no spec that kcc reads.
        if len(specs) != len(own):
            specs = [TensorSpec(name, None, "sparse or ragged") for name in own]
        names = list(_result_names(trace.results))
        return Signature(
            {n: replace(x, name=x.name or n) for n, x in zip(own, specs, strict=True)},
            {name or f"output_{position}": position for position, name in enumerate(names)},
            function,
            dict(zip(function.parameters[len(own) :], captures, strict=True)),
        )

    def _in_keras_order(self, signature: Signature) -> Signature:
        """tf.keras returns a dict, whose keys are its output layers or else are numbered."""
        numbered = [f"output_{i + 1}" for i in range(len(signature.outputs))]
        for names in (self._output_layers(), numbered):
            if sorted(names) == sorted(signature.outputs):
                return signature._replace(outputs={n: signature.outputs[n] for n in names})
        return signature

    def _output_layers(self) -> list[str]:
        """The layers that give a tf.keras model's outputs, in order, as its traced call shows."""
        number = self.children(0).get("call_and_return_all_conditional_losses")
        for trace in [] if number is None else self.traces(number)[:1]:
            function, names = self.function(trace.function), Names()
            if isinstance(trace.results[0], list):
                ends = map(function.origin, function.results[: len(specs_in(trace.results[0]))])
                return [names.claim(end.node.partition("/")[0]) for end in ends]
        return []

    def _signature_of_graph(self, name: str) -> Signature | None:
        """TensorFlow 1 has one graph, whose variables are in the checkpoint under their names."""
        saved = next((x.value for x in self._graph.signature_def if x.key == name), None)
        if saved is None:
            return None
        inputs = {
            Endpoint.parse(x.value.name).node: TensorSpec.of(x.value, x.key)
            for x in sorted(saved.inputs, key=lambda x: x.key)
        }
        outputs = {x.key: x.value.name for x in sorted(saved.outputs, key=lambda x: x.key)}
        results = [Endpoint.parse(text) for text in outputs.values()]
        needed = Function(list(inputs), self._nodes, results).needed
        captures = {
            node.name: Variable(self._stored.variable(node.name))
            for node in needed
            if node.op in _VARIABLE_OPS
        }
        nodes = {node.name: node for node in self._run_with(needed) if node.name not in captures}
        function = Function([*inputs, *captures], nodes, results)
        return Signature(inputs, {key: i for i, key in enumerate(outputs)}, function, captures)

    def _run_with(self, needed: Sequence[Node]) -> list[Node]:
        """Those nodes and all that they wait for, which may change a variable."""
        nodes, seen = list(needed), {node.name for node in needed}
        for node in nodes:
            for name in (*node.after, *(end.node for end in node.inputs)):
                if name not in seen and name in self._nodes:
                    seen.add(name)
                    nodes.append(self._nodes[name])
        return nodes


def _unsorted(signature: Signature) -> Signature:
    """A signature sorts its tensors by name. The function that it wraps has their own order."""
    function = signature.function
    calls = [node for node in function.needed if node.op in CALLS]
    given = [function.origin(end).node for call in calls for end in call.inputs]
    inputs = sorted(signature.inputs, key=lambda name: [*given, name].index(name))
    positions = [function.origin(end).position for end in function.results]
    outputs = sorted(signature.outputs.items(), key=lambda item: positions[item[1]])
    return signature._replace(
        inputs={name: signature.inputs[name] for name in inputs}, outputs=dict(outputs)
    )


def _result_names(results: Any, name: str = "") -> Iterator[str]:
    """For each tensor in order, its key if it has one of its own."""
    if isinstance(results, dict):
        for key in sorted(results):
            yield from _result_names(results[key], f"{name}/{key}" if name else key)
    elif isinstance(results, list):
        for position, item in enumerate(results):
            yield from _result_names(item, name and f"{name}/{position}")
    elif isinstance(results, TensorSpec):
        yield name
    elif results is ...:
        raise UnsupportedError("a result is a sparse or ragged tensor, and kcc has only dense ones")
