"""Adds nodes to a graph. Lowerings and rewrites are written against this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import (
    BATCH,
    MODEL_DTYPES,
    Array,
    Dim,
    DType,
    Sym,
    TensorType,
    expect,
    known,
    static,
)
from kcc.compiler.ir.weights import Weight

Operand: TypeAlias = Value | Weight | Array | float


class Builder:
    """Adds nodes to a graph, and stamps each with the Keras layers that it stands for.

    `add` adds exactly the op given. The other methods take negative axes, broadcast as NumPy does,
    add nothing where nothing would change, and rearrange a constant instead of adding a node.
    """

    def __init__(self, graph: Graph, layers: tuple[str, ...] = (), prefix: str = "") -> None:
        self.graph = graph
        self.layers = layers
        self.prefix = prefix or (layers[0] if layers else "")
        self.added: list[Node] = []

    def add(self, op: Op, *operands: Operand, name: str = "") -> Value:
        """Adds a node, and returns its first result. An operand may be a weight or a number."""
        return self.add_node(op, *operands, name=name).result

    def add_node(self, op: Op, *operands: Operand, name: str = "") -> Node:
        """Adds a node and returns it, which suits an op with several results."""
        values = [x if isinstance(x, Value) else self.constant(x) for x in operands]
        if not name:
            kind = str(getattr(op, "fn", type(op).__name__)).lower()
            name = f"{self.prefix}/{kind}" if self.prefix else kind
        try:
            node = self.graph.add(op, values, name, self.layers)
        except TypeRuleError as error:
            error.add_note(f"in {type(op).__name__}({', '.join(map(repr, values))})")
            raise
        self.added.append(node)
        return node

    def constant(self, data: Operand, dtype: DType | None = None) -> Value:
        """The value of a weight, an array or a number. All users of a weight share one Load."""
        if isinstance(data, Value):
            return data
        weight = data if isinstance(data, Weight) else Weight.of(data, dtype)
        if dtype is not None and (dtype is not DType.FLOAT32 or weight.dtype.kind != "f"):
            weight = weight.astype(dtype)
        return self.graph.load_of(weight) or self.add(ops.Load((weight,)), name=weight.name)

    def input(
        self, name: str, shape: Sequence[Dim | None], dtype: DType | str = DType.FLOAT32
    ) -> Value:
        """Adds an input. None is the batch on the first axis, and a dynamic size on any other."""
        sizes = tuple(_input_size(size, name, axis) for axis, size in enumerate(shape))
        kinds = ", ".join(MODEL_DTYPES)
        expect(dtype in MODEL_DTYPES, f"an input is one of {kinds}, not {dtype!r}")
        value = self.add(ops.Input(TensorType(sizes, DType(dtype))), name=name)
        self.graph.inputs.append(Port(name, value))
        return value

    def output(self, name: str, value: Value) -> None:
        """Makes `value` the graph's next output."""
        self.graph.outputs.append(Port(name, value))

    def unary(self, fn: str, x: Value, alpha: float = 0.0, beta: float = 0.0) -> Value:
        """Applies one of the functions of `Unary`, such as "relu", to each element."""
        return x if fn == "linear" else self.add(ops.Unary(fn, alpha, beta), x)

    def activate(self, activation: ops.Unary, x: Value) -> Value:
        """Applies a `Unary` that is at hand, such as the `activation` of a `Conv`."""
        return self.unary(activation.fn, x, activation.alpha, activation.beta)

    def binary(self, fn: str, left: Operand, right: Operand) -> Value:
        """Applies one of the functions of `Binary`, such as "max" or "less"."""
        return self.add(ops.Binary(fn), *self.aligned(left, right))

    def plus(self, left: Operand, right: Operand) -> Value:
        """`left + right`."""
        return self.binary("add", left, right)

    def minus(self, left: Operand, right: Operand) -> Value:
        """`left - right`."""
        return self.binary("sub", left, right)

    def times(self, left: Operand, right: Operand) -> Value:
        """`left * right`, element by element."""
        return self.binary("mul", left, right)

    def divide(self, left: Operand, right: Operand) -> Value:
        """`left / right`, for floats."""
        return self.binary("div", left, right)

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        """`yes` where the bool `condition` holds, else `no`."""
        values = (condition, *self.aligned(yes, no, rank=condition.rank))
        return self.add(ops.Where(), *(self.with_rank(x, values[1].rank) for x in values))

    def cast(self, x: Value, dtype: DType) -> Value:
        """`x` with another element type, as `Cast` defines it."""
        if x.type.dtype is dtype:
            return x
        return self.constant(x.weight, dtype) if x.is_constant else self.add(ops.Cast(dtype), x)

    def aligned(self, *operands: Operand, rank: int = 0) -> list[Value]:
        """Operands brought to one rank. Constants take the element type of the first value."""
        dtype = next((x.type.dtype for x in operands if isinstance(x, Value)), DType.FLOAT32)
        items = [x if isinstance(x, Value | Weight) else Weight.of(x, dtype) for x in operands]
        rank = max(rank, *(len(x.shape) for x in items))
        return [
            self.with_rank(x, rank)
            if isinstance(x, Value)
            else self.constant(x.reshape(*(1,) * (rank - len(x.shape)), *x.shape), dtype)
            for x in items
        ]

    def with_rank(self, x: Value, rank: int) -> Value:
        """`x` with axes of size 1 put in front, until it has `rank` axes."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector shaped to broadcast along `axis` of a tensor of `rank`."""
        return self.reshape(
            vector, [vector.shape[0] if i == axis % rank else 1 for i in range(rank)]
        )

    def reshape(self, x: Value, shape: Sequence[Dim], like: Sequence[Value] = ()) -> Value:
        """The elements of `x` in another shape, which may hold -1 and symbolic sizes.

        All the symbolic sizes but one must be found in `x` or in a value of `like`.
        """
        shape = tuple(shape)
        if shape == x.shape:
            return x
        sources = [x]
        if sum(isinstance(dim, Sym) or dim == -1 for dim in shape) <= 1:
            sizes: list[ops.Size] = [dim if isinstance(dim, int) else -1 for dim in shape]
        else:
            sizes = [_find_size(dim, sources, like) for dim in shape]
        op = ops.Reshape(tuple(sizes))
        result = op.infer(*(source.type for source in sources))
        if result == x.type:
            return x
        if known(result.shape) is not None:
            if x.is_constant:
                return self.constant(x.weight.reshape(*static(result.shape)))
            op, sources = ops.Reshape(static(result.shape)), [x]
        return self.add(op, *sources)

    def expand_dims(self, x: Value, axis: int) -> Value:
        """Inserts an axis of size 1, which is `axis` of the result."""
        axis = normal_axis(axis, x.rank + 1)
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def squeeze(self, x: Value, *axes: int) -> Value:
        """Removes the given axes, each of which has size 1."""
        gone = {normal_axis(axis, x.rank) for axis in axes}
        return self.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])

    def broadcast(self, x: Operand, shape: Sequence[Dim], like: Sequence[Value] = ()) -> Value:
        """`x` repeated to `shape`, whose symbolic sizes must be in `x` or `like`."""
        (value,) = self.aligned(x, rank=len(shape))
        if value.shape == tuple(shape):
            return value
        sources = [value]
        sizes = tuple(_find_size(dim, sources, like) for dim in shape)
        return self.add(ops.Broadcast(sizes), *sources)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Reorders the axes: axis `i` of the result is axis `perm[i]` of `x`."""
        perm = tuple(normal_axis(axis, x.rank) for axis in perm)
        if perm == tuple(range(x.rank)):
            return x
        if x.is_constant and sorted(perm) == list(range(x.rank)):
            return self.constant(x.weight.transpose(*perm))
        return self.add(ops.Transpose(perm), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        """Moves one axis, and keeps the others in their order."""
        perm = list(range(x.rank))
        perm.insert(normal_axis(destination, x.rank), perm.pop(normal_axis(source, x.rank)))
        return self.transpose(x, perm)

    def slice(
        self, x: Value, axis: int, start: int | None, stop: int | None, step: int = 1
    ) -> Value:
        """`x[start:stop:step]` along one axis."""
        axis = normal_axis(axis, x.rank)
        size = x.shape[axis]
        if isinstance(size, int):
            kept = range(size)[start:stop:step]
            if kept == range(size):
                return x
            if kept:
                step = step if len(kept) > 1 else 1
                end = kept[-1] + (1 if step > 0 else -1)
                start, stop = kept[0], end if end >= 0 else None
        elif not start and stop is None and step == 1:
            return x
        if x.is_constant:
            return self.constant(x.weight[(np.s_[:],) * axis + (np.s_[start:stop:step],)])
        first = start if start is not None else 0 if step > 0 else -1
        return self.add(ops.Slice(axis, first, stop, step), x)

    def index(self, x: Value, axis: int, position: int) -> Value:
        """`x[position]` along one axis, which the result no longer has."""
        return self.squeeze(self.slice(x, axis, position, position + 1 or None), axis)

    def reverse(self, x: Value, axis: int) -> Value:
        """`x[::-1]` along one axis."""
        return self.slice(x, axis, None, None, -1)

    def split(self, x: Value, axis: int, parts: int) -> list[Value]:
        """Cuts an axis of known size into equal `parts`, and leaves out any remainder."""
        width = static([x.shape[axis]])[0] // parts
        return [self.slice(x, axis, part * width, (part + 1) * width) for part in range(parts)]

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """Joins tensors along an axis that they have."""
        expect(bool(parts), "there is nothing to concatenate")
        if len(parts) == 1:
            return parts[0]
        return self.add(ops.Concat(normal_axis(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        """Joins tensors of one shape along a new axis."""
        return self.concat([self.expand_dims(part, axis) for part in parts], axis)

    def pad(
        self, x: Value, pads: Sequence[tuple[int, int]], mode: str = "constant", value: float = 0.0
    ) -> Value:
        """Pads as `Pad` does, by one (before, after) for each axis. A negative amount crops."""
        for axis, (before, after) in enumerate(pads):
            x = self.slice(x, axis, max(-before, 0), min(after, 0) or None)
        grow = tuple((max(before, 0), max(after, 0)) for before, after in pads)
        return self.add(ops.Pad(grow, mode, value), x) if any(map(any, grow)) else x

    def take(self, x: Value, indices: Sequence[int] | Array, axis: int) -> Value:
        """The given positions along one axis."""
        order = self.constant(np.asarray(indices), DType.INT32)
        return self.add(ops.Gather(normal_axis(axis, x.rank)), x, order)

    def reduce(self, fn: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
        """The "sum", "mean", "max", "min" or "prod" over `axes`."""
        chosen = tuple(sorted({normal_axis(axis, x.rank) for axis in axes}))
        return self.add(ops.Reduce(fn, chosen, keepdims), x) if chosen else x

    def linear(self, x: Value, kernel: Operand, bias: Operand | None = None) -> Value:
        """`x @ kernel + bias` over the last axis."""
        matrix = self.constant(kernel)
        expect(matrix.rank == 2, f"a kernel is (in, out), not {matrix.shape}")
        shift = Weight.zeros(static(matrix.shape)[1]) if bias is None else bias
        return self.add(ops.Linear(), x, matrix, shift)

    def matmul(self, left: Operand, right: Operand) -> Value:
        """`left @ right`. Unlike in `linear`, neither has to be a constant."""
        return self.add(ops.MatMul(), *self.aligned(left, right))

    def positions(self, x: Value, axis: int) -> Value:
        """0, 1, 2 ... along one axis of `x`, as floats; every other axis has size 1."""
        axis = normal_axis(axis, x.rank)
        shape = [dim if i == axis else 1 for i, dim in enumerate(x.shape)]
        if sizes := known(shape):
            count = sizes[axis]
            return self.constant(Weight.synthetic(sizes, lambda: np.arange(count).reshape(sizes)))
        return self.minus(self.add(ops.CumSum(axis), self.broadcast(1.0, shape, [x])), 1.0)


def _input_size(size: Dim | None, name: str, axis: int) -> Dim:
    if size is None:
        return Sym((f"{name}_{axis}",)) if axis else BATCH
    if isinstance(size, Sym):
        return size
    is_count = isinstance(size, int | np.integer) and size >= 0
    expect(is_count, f"a size is a count, kcc.BATCH, a kcc.Sym or None, not {size!r}")
    return int(size)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise TypeRuleError(f"axis {axis} is out of range for rank {rank}")
    return int(axis % rank)  # a NumPy integer must not become a field of an op


def _find_size(dim: Dim, sources: list[Value], like: Sequence[Value]) -> ops.Size:
    """How a node can learn `dim` at run time, or -1. A value that it needs joins `sources`."""
    if isinstance(dim, int):
        return dim
    candidates = [
        (value, axis, size)
        for value in (*sources, *like)
        for axis, size in enumerate(value.shape)
        if isinstance(size, Sym) and size * max(dim.scale // size.scale, 1) == dim
    ]
    if not candidates:
        return -1
    value, axis, size = max(candidates, key=lambda candidate: candidate[2].scale)
    if value not in sources:
        sources.append(value)
    return ops.SizeOf(sources.index(value), axis, dim.scale // size.scale)
