"""Turns the nodes of TensorFlow's functions into calls of the table of known functions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler import limits, ops
from kcc.compiler.errors import (
    DynamicSizeError,
    TypeRuleError,
    UnsupportedError,
    cause_of,
    printable,
)
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.types import MODEL_DTYPES, DType, Sym, known
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import bad_file, damage_reported, damaged
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.raw_nodes import node_call
from kcc.compiler.keras.functions.semantics import Semantics
from kcc.compiler.keras.functions.values import Complex, Sizes, refuse, truth
from kcc.compiler.keras.traced import dilation, extra_ops, idioms, loops, messages, shapes
from kcc.compiler.keras.traced.messages import REALS, Endpoint, Function, TypeName
from kcc.compiler.keras.traced.program import BRANCHES, CALLS, Program, Variable
from kcc.compiler.keras.traced.reasons import RANDOM, is_unknown, why_not

_COPIES = (
    *("Identity", "IdentityN", "PlaceholderWithDefault", "EnsureShape", "CheckNumerics"),
    *("Snapshot", "PreventGradient", "StopGradient"),
)
_CONTROL = (*CALLS, *BRANCHES, *loops.LOOPS, "Switch", "Merge")
# The scopes that TensorFlow's Python functions open inside a layer's.
_INNER_SCOPES = re.compile(
    r"(?<=[^/])/(moments|batchnorm|Tensordot|einsum|convolution|[cC]onv1[dD]|depthwise|Repeat|stft"
    r"|separable_conv2d|conv\dd_transpose|(Max|Avg)Pool\dd|embedding_lookup|Gelu|zeros|ones|while"
    r"|clip_by_value|l2_normalize|resize)(_\d+)?(/.*)?$"
)
_LARGEST_LITERAL = 4096
_NOT_TAKEN: Any = object()
"""What flows down the branch that a Switch of TensorFlow 1 does not take."""


class Translator:
    """A node that cannot be lowered becomes an `Opaque`, and so does all that depends on it."""

    def __init__(self, program: Program, graph: Graph, fixed_batch: int | None = None) -> None:
        self.program = program
        self.graph = graph
        self.added: list[Node] = []
        self.returned: dict[str, dict[Value, str]] = {}
        """For each scope, the values that are read outside it, with the op that made each."""
        self.last_steps: dict[Value, Node] = {}
        """For all the steps of a recurrence, the twin node that gives only the last."""
        self.bearers: dict[Sym, Value] = {}
        """The first tensor to have each dynamic size, from which a run can read it."""
        self.readers: dict[Weight, str] = {}
        """For each variable, the first scope to compute with it."""
        self._fixed_batch = fixed_batch
        if fixed_batch:
            graph.warn(
                f"{program.label}: it was traced for batches of exactly {fixed_batch}, and is "
                "certain to be right only for those"
            )
        self._changed: dict[Variable, str] = {}
        self._blocks = dilation.Blocks()
        self._made_by: dict[Value, tuple[str, str]] = {}
        self._depth = self._steps = self._elements = 0

    def run(self, function: Function, arguments: Sequence[Any], layer: str = "") -> list[Value]:
        """The function's results. With a `layer`, all nodes are that layer's."""
        table.load()
        for name, x in zip(function.parameters, arguments, strict=False):
            if isinstance(x, Variable) and (op := self.program.writes(function).get(name)):
                self._changed[x] = op
        for x in (*(port.value for port in self.graph.inputs), *arguments):
            self._note_sizes(x)
        given = [self._captured(x, layer) for x in arguments]
        results = self.call(function, given, layer, nests=not layer)
        self._note_reads(results, "/")
        made = [self._step(_AS_TENSOR, [x], layer, False)[0] for x in results]
        return loops.without_twins(self, self._blocks.checked(self.builder, made))

    def builder(self, layer: str) -> Builder:
        b = Builder(self.graph, (layer or "model",))
        b.added = self.added
        return b

    def for_inference(self, x: Value) -> Value:
        """Marks a result, since a trace has lost whatever acts in training alone."""
        effect = ops.TrainingEffect("whatever a function traced for inference leaves out")
        return x if is_unknown(x) else self.builder(x.node.origin).add(effect, x)

    def prune(self, kept: Sequence[Value]) -> None:
        """Removes the nodes that it has made, and that these values do not need."""
        needed = set(operands_first(x.node for x in kept))
        for node in reversed(self.added):
            if node not in needed and node in self.graph and self.graph.is_dead(node):
                self.graph.remove(node)
        self.added[:] = [node for node in self.added if node in self.graph]

    def call(
        self, function: Function, arguments: Sequence[Any], scope: str, nests: bool = False
    ) -> list[Any]:
        """If it `nests`, the scopes in the names of its nodes are added to `scope`."""
        if len(arguments) != len(function.parameters):
            raise damaged(self.program.label, "a function is given the wrong number of arguments")
        if self._depth >= limits.MAX_CALL_DEPTH:
            problem = f"its functions are nested past the limit of {limits.MAX_CALL_DEPTH} levels"
            raise bad_file(self.program.label, problem)
        made: dict[str, Any] = {n: [x] for n, x in zip(function.parameters, arguments, strict=True)}
        root = _model_scope(function) if nests and not scope else ""
        self._depth += 1
        try:
            for node in function.needed:
                inner = node.name.removeprefix(root).rpartition("/")[0] if nests else ""
                layer = _INNER_SCOPES.sub("", "/".join(filter(None, (scope, inner))))
                ends = [] if node.op == "NextIteration" else node.inputs
                operands = [self._result(made, end) for end in ends]
                short = node._replace(name=node.name.removeprefix(root))
                made[node.name] = self._step(short, operands, layer, nests)
        finally:
            self._depth -= 1
        return [self._result(made, end) for end in function.results]

    def _result(self, made: dict[str, Any], end: Endpoint) -> Any:
        results = made[end.node]
        if results and (is_unknown(results[0]) or results[0] is _NOT_TAKEN) and len(results) == 1:
            return results[0]
        fields = getattr(results, "_fields", ())
        position = fields.index(end.port) if end.port in fields else end.position
        if fields and (position >= len(fields) or end.port not in (*fields, "")):
            op = ops.Opaque(end.port, "kcc does not have this result", remedy=ops.Remedy.NONE)
            return self.builder(end.node).add(op)
        if not 0 <= position < len(results):
            raise damaged(self.program.label, f"the node {end.node!r} has no such result")
        return results[position]

    def _step(self, node: messages.Node, operands: list[Any], scope: str, nests: bool) -> Any:
        self._steps += 1
        if self._steps > limits.MAX_NODES:
            problem = f"its functions run past the limit of {limits.MAX_NODES:,} nodes"
            raise bad_file(self.program.label, problem)
        if node.op != "Merge" and any(x is _NOT_TAKEN for x in operands):
            return [_NOT_TAKEN]
        if node.op in _COPIES:
            return operands
        layer = scope or node.name
        b = self.builder(layer)
        try:
            if node.op in _CONTROL or node.op in self.program:
                return self._control(b, node, operands, scope, nests)
            results = self._compute(Context(b, Semantics()), node, operands)
        except (UnsupportedError, TypeRuleError, *table.MISFITS) as error:
            results = [self._refused(b, node, operands, error)]
        self._note_reads(operands if node.op != "Shape" else (), layer)
        for x in results:
            self._note_sizes(x)
            self._elements += x.size if isinstance(x, np.ndarray) else 0
            if isinstance(x, Value) and not x.is_constant:
                self._made_by.setdefault(x, (layer, node.op))
        if self._elements > limits.MAX_INITIAL_ELEMENTS:
            problem = (
                f"its constants are past the limit of {limits.MAX_INITIAL_ELEMENTS:,} elements"
            )
            raise bad_file(self.program.label, problem)
        return results

    def _control(
        self, b: Builder, node: messages.Node, operands: list[Any], scope: str, nests: bool
    ) -> list[Any]:
        if node.op == "Merge":
            taken = [x for x in operands if x is not _NOT_TAKEN]
            return [next(filter(is_unknown, taken), (*taken, _NOT_TAKEN)[0])]
        if node.op in loops.LOOPS:
            condition, body = (self.program.function(node.attributes[k]) for k in ("cond", "body"))
            self._note_reads(operands, b.prefix)
            return loops.lower_loop(self, Context(b, Semantics()), condition, body, operands)
        if node.op not in (*BRANCHES, "Switch"):
            return self.call(self.program.callees(node)[0], operands, scope, nests)
        choice = operands[node.op == "Switch"]
        if not isinstance(choice, np.ndarray):
            refuse("it chooses a branch as the model runs, as `tf.cond` does; `tf.where` would do")
        if node.op == "Switch":
            return [_NOT_TAKEN, operands[0]] if truth(choice) else [operands[0], _NOT_TAKEN]
        if node.op.endswith("If"):
            name = node.attributes["then_branch" if truth(choice) else "else_branch"]
        else:
            branches = node.attributes["branches"]
            name = branches[int(choice) if 0 <= choice < len(branches) else -1]
        return self.call(self.program.function(name), operands[1:], scope, nests)

    def _compute(self, c: Context, node: messages.Node, operands: list[Any]) -> Any:
        op = node.op
        if op == "Const":
            return [self._constant(c.b, node)]
        if op not in _KNOWN_OPS and f"raw.{op}" not in table.FUNCTIONS:
            refuse(why_not(op))
        if any(map(is_unknown, operands)):
            refuse("")
        operands = [self._operand(c.b, x) for x in operands]
        if op in ("ReadVariableOp", _AS_TENSOR.op):
            return [c.tensor(operands[0]) if op == _AS_TENSOR.op else operands[0]]
        for x in operands:
            if isinstance(x, Value) and x.is_constant and self.readers.get(x.weight) == "":
                self.readers[x.weight] = c.b.prefix
        if op in loops.LIST_OPS:
            return [loops.LIST_OPS[op](self, c, *operands)]
        if op in dilation.OPS:
            return [getattr(self._blocks, dilation.OPS[op])(c, *operands)]
        attributes = {key: self._attribute(value) for key, value in node.attributes.items()}
        path, operands, keywords = node_call(op, operands, attributes)
        if (results := shapes.on_shapes(op, operands, keywords)) is not None:
            return results
        match op, operands:
            case "Squeeze", [Value() as x] if self._fixed_batch == 1:
                shape = shapes.squeezed_at_batch_one(x, keywords.get("squeeze_dims") or ())
                if shape is not None:
                    return [c.b.reshape(x, shape)]
            case "Reshape", [Value() as x, shape]:
                operands[1] = self._operand(c.b, shapes.resolved(x, shape, self._fixed_batch))
            case "StridedSlice", [Value() as x, Sizes() as begin, *_]:
                operands[1] = shapes.from_the_end(x, begin, keywords)
            case "StridedSlice", _ if last := loops.last_step(self, operands, keywords):
                return [last]
        start = len(self.added)
        if op in extra_ops.OPS:
            result = table.apply(c, partial(extra_ops.OPS[op], **keywords), *operands)
        else:
            result = table.call(c, path, operands, keywords)
        if isinstance(result, Complex) and isinstance(result.real, Value):
            parts = (result.real, result.imaginary)
            return [Complex(*(idioms.recognized(c.b, op, part) for part in parts))]
        if isinstance(result, Value) and result.node in self.added[start:]:
            return [idioms.recognized(c.b, op, result)]
        return result if isinstance(result, list | tuple) else [result]

    def _operand(self, b: Builder, x: Any) -> Any:
        if isinstance(x, Sizes):
            if (numbers := known(x.dims)) is not None:
                return x.part(numbers, x.scalar)
            return replace(x, sources=tuple(dict.fromkeys(self.bearers.values())))
        if not isinstance(x, Variable):
            return x
        if op := self._changed.get(x):
            if "seed_generator" in x.weight.name:
                refuse(RANDOM)
            refuse(
                f"it reads the variable {x.weight.name!r}, which the model changes as it runs "
                f"({printable(op)}); for a stateful layer, save as .keras and give --stateful"
            )
        self.readers.setdefault(x.weight, "")
        weight = x.weight
        if weight.dtype.kind == "f":
            return b.constant(weight)
        if weight.size <= _LARGEST_LITERAL:  # it may be a shape, an axis or a flag
            return Context(b, Semantics()).array(weight.read())
        return b.constant(weight, None if weight.dtype.name in MODEL_DTYPES else DType.INT32)

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, TypeName) or value == "float32" or value not in REALS:
            return value
        self.graph.warn(
            f"{self.program.label}: TensorFlow computes parts of it in {value}, and kcc computes "
            "in float32, so their results may differ"
        )
        return "float32"

    def _captured(self, x: Any, layer: str) -> Any:
        if isinstance(x, messages.Node):
            return self._step(x, [], layer, False)[0]
        return x

    def _constant(self, b: Builder, node: messages.Node) -> Any:
        with damage_reported(self.program.label):
            data = messages.array_of(node)
        if data.dtype.kind == "c":
            return Complex(data.real, data.imag)
        is_matrix = sum(size > 1 for size in data.shape) > 1
        if data.dtype.kind == "f" and is_matrix and data.size > _LARGEST_LITERAL:
            self._elements += data.size
            return b.constant(Weight.of(data, name=node.name))  # a frozen model's weight
        return data

    def _refused(
        self, b: Builder, node: messages.Node, operands: list[Any], error: Exception
    ) -> Value:
        tensors = [x for x in operands if isinstance(x, Value)]
        reason, remedy = str(error), ops.Remedy.NONE
        if not isinstance(error, UnsupportedError | TypeRuleError):
            reason = f"its operands do not fit ({printable(reason[:120])})"
        if any(map(is_unknown, tensors)) and node.op in (*_CONTROL, *_OWN_OPS):
            reason = ""
        dynamic = cause_of(error, DynamicSizeError)
        reads_sizes = node.op not in _CONTROL and any(map(_is_size, operands))
        can_fix = any(known(port.value.shape[1:]) is None for port in self.graph.inputs)
        if reason and can_fix and (dynamic or reads_sizes):
            reason += "; give the input's sizes with --input-shape"
            remedy = ops.Remedy.SIZES
        return b.add(ops.Opaque(node.op, reason, remedy=remedy), *tensors)

    def _note_sizes(self, x: Any) -> None:
        for size in x.shape if isinstance(x, Value) else ():
            if isinstance(size, Sym):
                self.bearers.setdefault(size, x)

    def _note_reads(self, operands: Sequence[Any], reader: str) -> None:
        for x in operands:
            if isinstance(x, Value) and x in self._made_by:
                layer, op = self._made_by[x]
                if layer != reader:
                    self.returned.setdefault(layer, {})[x] = op


_AS_TENSOR = messages.Node("output", "Output", [], {})
_OWN_OPS = ("ReadVariableOp", _AS_TENSOR.op, *loops.LIST_OPS, *dilation.OPS)
_KNOWN_OPS = {*_OWN_OPS, *extra_ops.OPS, *shapes.OPS}


def _is_size(x: Any) -> bool:
    """Whether it is a few integers that only a run can tell."""
    if isinstance(x, Sizes):
        return True
    return isinstance(x, Value) and x.type.dtype is DType.INT32 and known(x.shape) is not None


def _model_scope(function: Function) -> str:
    """The scope that holds all of a function's layers, if there is one."""
    paths = [node.name.split("/") for node in function.needed if "/" in node.name]
    has_root = len({path[0] for path in paths}) == 1 and any(path[2:] for path in paths)
    return f"{paths[0][0]}/" if has_root else ""
