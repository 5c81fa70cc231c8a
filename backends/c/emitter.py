"""Turns each node into a call of a function of its own, and gives the ports their buffers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kcc.backends.c import text
from kcc.backends.c.arena import Lifetime
from kcc.backends.c.function import Function
from kcc.backends.c.tensors import Buffer, Tensor
from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.names import Names
from kcc.backends.common.shapes import with_batch
from kcc.backends.target import Target
from kcc.compiler.errors import TypeRuleError, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import DType, TensorType, static
from kcc.compiler.ir.weights import Weight

_MOST_ELEMENTS = 2**31 - 1
"""The kernels count with `int`."""


@dataclass(eq=False)
class Call:
    name: str
    kind: str
    function: Function
    nodes: list[Node]
    """What it computes, with all that was fused into it."""


@dataclass(eq=False)
class Repeat:
    """A `for` loop of the function that runs the model."""

    head: str
    body: list[Call | Repeat] = field(default_factory=list)


class CEmitter(Emitter[Tensor, Call | Repeat]):
    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target, Names(text.name))
        self.batch_size = self.settings.batch_size or 1
        self.shapes: list[tuple[int, ...]] = []
        """Those of the current node's results."""
        self.fused: list[Node] = []
        """The later nodes that the current node computes too."""
        self.counters: list[str] = []
        """Those of the loops that the current node is in."""
        self.activations: dict[str, int] = {}
        """The formulas that recurrent cells use, by the number that `activate` knows them by."""
        self.input_buffers: list[Buffer] = []

    def run(self) -> CEmitter:
        super().run()
        self._protect_states()
        return self

    def input(self, port: Port) -> Tensor:
        tensor = self.new(self._fixed(port.value.type), port.value.type.dtype)
        given = Buffer(f"in{len(self.inputs)}", tensor.dtype, tensor.size, is_port=True)
        self.input_buffers.append(given)
        # Whether a state can be read where it is given is known last: see _protect_states.
        return tensor if port.state else Tensor.whole(given, tensor.shape)

    def constant(self, value: Value) -> Tensor:
        return self.store(value.weight, dtype=value.type.dtype)

    def emit_node(self, node: Node) -> Sequence[Tensor]:
        operands = (
            x.type if x.is_constant else x.type.with_shape(self[x].shape) for x in node.operands
        )
        try:
            inferred = node.op.infer(*operands)
        except TypeRuleError as error:
            raise UnsupportedError(f"with --batch-size {self.batch_size}, {error}") from error
        self.shapes = list(
            map(self._fixed, inferred if isinstance(inferred, tuple) else [inferred])
        )
        self.fused = []
        results = super().emit_node(node)
        self.tensors.update((later.result, results[0]) for later in self.fused)
        self.fused = []
        return results

    def emit_output(self, port: Port) -> Tensor:
        tensor = super().emit_output(port)
        tensor.buffer.name, tensor.buffer.is_port = f"out{len(self.outputs)}", True
        return tensor

    def can_be_output(self, tensor: Tensor, port: Port) -> bool:
        is_input = any(tensor.buffer is x.buffer for x in self.inputs)
        return tensor.is_whole and tensor.buffer.is_in_arena and not is_input

    def alias(self, tensor: Tensor, port: Port) -> Tensor:
        return self.copy_of(tensor)

    def describe(self, layer: Call | Repeat) -> LayerInfo:
        assert isinstance(layer, Call)
        f = layer.function
        return LayerInfo(
            name=layer.name,
            type=layer.kind,
            inputs=[b.name for b in f.buffers if b not in f.written and not b.weight],
            outputs=[b.name for b in f.written if not b.role],
            tensors=[
                tensor_info(b.name, b.weight.shape, b.weight.read) for b in f.buffers if b.weight
            ],
        )

    # For the functions of the op table.

    @property
    def last_result(self) -> Value:
        """That of the current node with all that has been fused into it."""
        return self.fused[-1].result if self.fused else self.result

    def new(self, shape: Sequence[int], dtype: DType = DType.FLOAT32, role: str = "") -> Tensor:
        name = self.names.fresh(f"t_{self.base_name}_{role}")
        return _whole(Buffer(name, dtype, math.prod(shape), role=role), shape)

    def new_result(self, index: int = 0) -> Tensor:
        return self.new(self.shapes[index], self.node.results[index].type.dtype)

    def scratch(self, *shape: int) -> Tensor:
        return self.new(shape, role="scratch")

    def store(self, weight: Weight, key: Hashable = None, dtype: DType = DType.FLOAT32) -> Tensor:
        """A constant array. Those with the same `key` are stored once."""

        def make() -> Tensor:
            name = self.names.fresh(f"weight_{weight.name or self.base_name}")
            buffer = Buffer(name, dtype, weight.size, weight.astype(dtype), role="w")
            return _whole(buffer, weight.shape)

        return self.once(key or (weight, dtype), make)

    @contextmanager
    def function(self, kind: str = "") -> Iterator[Function]:
        """Adds a call of the function that the block writes."""
        function = Function(self.counters)
        yield function
        name = self.names.fresh(f"layer_{self.base_name}_{kind.lower()}")
        nodes = [self.node] if kind else [self.node, *self.fused]
        self.append(Call(name, kind or type(self.node.op).__name__, function, nodes))

    def copy_of(self, x: Tensor) -> Tensor:
        y = self.new(x.shape, x.dtype)
        with self.function("Copy") as f:
            f.copy(y, x)
        return y

    def densify(self, x: Tensor) -> Tensor:
        return x if x.is_dense else self.copy_of(x)

    def dense(self, value: Value) -> Tensor:
        """The value in row-major order, copied once if it is some other view."""
        self.tensors[value] = self.densify(self[value])
        return self.tensors[value]

    def vectors(self, value: Value) -> Tensor:
        """The value as a view from which vectors can be loaded."""
        return self[value] if self[value].has_vectors else self.dense(value)

    # For the writer.

    def calls(self) -> list[Call]:
        return list(_calls(self.layers))

    def lifetimes(self) -> dict[Buffer, Lifetime]:
        """From each buffer's first call to its last, and round any loop that it enters."""
        found: dict[Buffer, Lifetime] = {}
        order = {call: position for position, call in enumerate(self.calls())}
        for call, position in order.items():
            for buffer in call.function.buffers:
                found[buffer] = Lifetime(found.get(buffer, (position,))[0], position)
        for repeat in _repeats(self.layers):
            calls = list(_calls(repeat.body))
            start, end = order[calls[0]], order[calls[-1]]
            for buffer in {buffer for call in calls for buffer in call.function.buffers}:
                first, last = found[buffer]
                if first < start or last > end or not buffer.is_in_arena:
                    found[buffer] = Lifetime(min(first, start), max(last, end))
        return found

    def _protect_states(self) -> None:
        """A state's output may be its input's memory. If it is written too soon, copy the input."""
        lifetimes, calls = self.lifetimes(), self.calls()
        outputs = dict(zip((p.state for p in self.graph.outputs), self.outputs, strict=True))
        for port, x, given in zip(self.graph.inputs, self.inputs, self.input_buffers, strict=True):
            if not port.state or x.buffer not in lifetimes:
                continue
            y = outputs.get(port.state)
            read, written = lifetimes[x.buffer].last, lifetimes[y.buffer].first if y else len(calls)
            is_updated = y and (x.buffer, y.buffer) in calls[read].function.in_place
            if read < written or (read == written and is_updated):
                x.buffer.name, x.buffer.is_port = given.name, True
            else:
                self.node, self.base_name = port.value.node, port.name
                with self.function("Copy") as f:
                    f.copy(x, Tensor.whole(given, x.shape))
                self.layers.insert(0, self.layers.pop())

    def _fixed(self, type_: TensorType) -> tuple[int, ...]:
        shape = with_batch(type_.shape, self.batch_size)
        if dynamic := [size for size in shape if not isinstance(size, int)]:
            raise UnsupportedError(f"its size {dynamic[0]} is not known; give --input-shape")
        return static(shape)


def _whole(buffer: Buffer, shape: Sequence[int]) -> Tensor:
    if buffer.count > _MOST_ELEMENTS:
        raise UnsupportedError(
            f"a tensor of {buffer.count:,} elements is past the limit of {_MOST_ELEMENTS:,}; "
            "give a smaller --batch-size or --input-shape"
        )
    return Tensor.whole(buffer, shape)


def _calls(steps: Sequence[Call | Repeat]) -> Iterator[Call]:
    for step in steps:
        yield from _calls(step.body) if isinstance(step, Repeat) else [step]


def _repeats(steps: Sequence[Call | Repeat]) -> Iterator[Repeat]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from (*_repeats(step.body), step)
