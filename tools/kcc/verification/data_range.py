"""Finds where a model's data lies, from its first statistics, scales and tables.

Each op near the inputs has a *wish*: numbers that it would like to read. An embedding wishes for
ids in its table, a batchnorm for numbers around its mean, and most ops for numbers near zero.
Wishes travel back to the inputs through the ops that can be undone, and the strongest one wins.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, Dim, DType

NONE, NEUTRAL, SCALED, TABLE, STATISTICS, IDS = range(6)
"""The strengths of wishes."""
SMALL_IDS = 4

_MOVES = ops.Reshape | ops.Flatten | ops.Slice | ops.Transpose | ops.Concat | ops.Tile | ops.Gather
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_LARGEST_INVERTED_KERNEL = 1 << 16
_INVERSES: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("linear", "clip", "relu", "abs", "floor", "ceil", "round"), np.asarray),
    "neg": np.negative,
    "log": np.exp,
    "log1p": np.expm1,
    "sqrt": np.square,
}


class Wish(NamedTuple):
    """A number and a strength for each element."""

    numbers: Array
    strength: Array

    @staticmethod
    def of(numbers: Array, strength: Array | float) -> Wish:
        possible = np.abs(numbers) < np.finfo(np.float32).max
        return Wish(numbers, np.where(possible, strength, NONE).astype(np.float32))

    def against(self, other: Wish) -> Wish:
        wins = other.strength > self.strength
        return Wish(*(np.where(wins, new, old) for new, old in zip(other, self, strict=True)))


class Wishes:
    """`near_zero` draws what most ops wish for; `sizes` fixes the inputs' open sizes."""

    def __init__(
        self,
        sizes: dict[Dim, int],
        near_zero: Callable[[tuple[int, ...]], Array],
        random: np.random.Generator,
    ) -> None:
        self._sizes = sizes
        self._near_zero = near_zero
        self._random = random

    def of_inputs(self, graph: Graph) -> list[Wish]:
        front = self._front(graph)
        wishes: dict[Value, Wish] = {}
        outputs = {port.value for port in graph.outputs}

        def final(value: Value) -> Wish:
            default = Wish.of(self._near_zero(self._shape(value)), NEUTRAL * (value in outputs))
            return wishes.pop(value).against(default) if value in wishes else default

        with np.errstate(all="ignore"):
            for node in reversed(graph.nodes()):
                if front.isdisjoint(node.operands):
                    continue
                is_undone = node.result in front
                found = self._undo(node, final(node.result)) if is_undone else self._own(node)
                for value, wish in found:
                    if value in front:
                        wishes[value] = wishes[value].against(wish) if value in wishes else wish
            return [final(port.value) for port in graph.inputs]

    def _front(self, graph: Graph) -> set[Value]:
        """The inputs, and the values from which there is a way back to one."""
        front = {port.value for port in graph.inputs}
        for node in graph.nodes():
            if front.isdisjoint(node.operands) or not _can_undo(graph, node):
                continue
            dims = (dim for value in (*node.operands, node.result) for dim in value.shape)
            if all(isinstance(dim, int) or dim in self._sizes for dim in dims):
                front.add(node.result)
        return front

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else self._sizes[dim] for dim in value.shape)

    def _is_sized(self, value: Value) -> bool:
        return all(isinstance(dim, int) or dim in self._sizes for dim in value.shape)

    def _own(self, node: Node) -> Iterator[tuple[Value, Wish]]:
        """What an op that cannot be undone wishes for."""
        op, first, last = node.op, node.operands[0], node.operands[-1]
        if isinstance(op, ops.Gather | ops.OneHot) and self._is_sized(last):
            size = op.depth if isinstance(op, ops.OneHot) else first.shape[op.axis]
            size = size if isinstance(size, int) else SMALL_IDS
            ids = self._random.integers(0, size, self._shape(last)).astype(np.float64)
            yield last, Wish.of(ids, IDS + 1 / size)  # the smallest table decides
        elif isinstance(op, ops.BatchNorm) and self._is_sized(first):
            mean, variance = (_along(v, op.axis, first.rank) for v in node.operands[3:])
            spread = np.sqrt(3 * variance) * self._near_zero(self._shape(first))
            yield first, Wish.of(mean + spread, STATISTICS)
        elif isinstance(op, ops.Binary) and first.is_constant != last.is_constant:
            x, table = (last, first) if first.is_constant else (first, last)
            if self._is_sized(x):
                yield from self._from_table(op.fn, x, table.weight.read().astype(np.float64))

    def _from_table(self, fn: str, x: Value, table: Array) -> Iterator[tuple[Value, Wish]]:
        """A vocabulary wishes for its entries, and thresholds for numbers on either side."""
        entries, shape = np.unique(table[np.isfinite(table)]), self._shape(x)
        if fn in ("equal", "not_equal", "sub") and len(entries) > 1:
            yield x, Wish.of(self._random.choice(entries, shape), TABLE)
        elif fn in _ORDERINGS and len(entries) > 1:
            place = self._random.integers(0, len(entries), shape)
            spread = np.gradient(entries)[place] * self._near_zero(shape)
            yield x, Wish.of(entries[place] + spread, TABLE)
        elif fn in _ORDERINGS and len(entries) == 1 and abs(entries[0]) > 1:
            yield x, Wish.of(entries[0] * (1 + self._near_zero(shape)), NEUTRAL)

    def _undo(self, node: Node, wish: Wish) -> Iterator[tuple[Value, Wish]]:
        """The operands that would give the wished result."""
        op, x, (y, strength) = node.op, node.operands[0], wish
        if isinstance(op, _MOVES):
            yield from self._move_back(node, wish)
        elif isinstance(op, ops.Linear):
            kernel, bias = (v.weight.read().astype(np.float64) for v in node.operands[1:])
            if strength.max(initial=NONE) == STATISTICS and np.isfinite(kernel).all():
                yield x, Wish.of((y - bias) @ np.linalg.pinv(kernel, 1e-3), STATISTICS)
        elif isinstance(op, ops.ChannelAffine):
            scale, shift = (_along(v, op.axis, x.rank) for v in node.operands[1:])
            yield x, Wish.of((y - shift) / scale, np.maximum(strength, SCALED))
        elif isinstance(op, ops.Binary):
            x, constant = reversed(node.operands) if x.is_constant else node.operands
            numbers = _solve(op.fn, y, constant.weight.read(), x is node.operands[0])
            yield (
                x,
                Wish.of(
                    numbers, strength if op.fn in ("min", "max") else np.maximum(strength, SCALED)
                ),
            )
        elif isinstance(op, ops.Unary):
            yield x, Wish.of(_INVERSES[op.fn](y), strength)
        elif isinstance(op, ops.Cast) and x.op in (ops.Binary("mul"), ops.Binary("div")):
            yield x, Wish(y + 0.5 * (strength > IDS), strength)  # clear of the truncation's edge
        else:
            yield x, wish

    def _move_back(self, node: Node, wish: Wish) -> Iterator[tuple[Value, Wish]]:
        """Moves the operands' positions as the op moves their elements, to see which goes where."""
        shapes = [self._shape(value) for value in node.operands]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        places = [
            np.arange(end - math.prod(shape), end).reshape(shape)
            for shape, end in zip(shapes, ends, strict=True)
        ]
        arguments = places
        if isinstance(node.op, ops.Gather):
            arguments = [places[0], node.operands[1].weight.read()]
        moved = np.asarray(node.op.evaluate(*arguments))
        numbers, strength = np.zeros(ends[-1]), np.zeros(ends[-1], np.float32)
        numbers[moved], strength[moved] = wish
        for value, place in zip(node.operands, places, strict=True):
            yield value, Wish(numbers[place], strength[place])


def _can_undo(graph: Graph, node: Node) -> bool:
    op, (first, *rest) = node.op, node.operands
    has_constants = all(value.is_constant for value in rest)
    if isinstance(op, ops.Gather | ops.ChannelAffine):
        return has_constants
    if isinstance(op, ops.Linear):
        is_simple = op == ops.Linear() and has_constants
        is_normalized = any(isinstance(u.op, ops.BatchNorm) for u in graph.users(node.result))
        return is_simple and is_normalized and rest[0].weight.size <= _LARGEST_INVERTED_KERNEL
    if isinstance(op, ops.Binary):
        variables = [value.shape for value in node.operands if not value.is_constant]
        return op.fn in ("add", "sub", "mul", "div", "min", "max") and variables == [
            node.result.shape
        ]
    if isinstance(op, ops.Unary):
        return op.fn in _INVERSES
    if isinstance(op, ops.Cast):
        return DType.BOOL not in (op.dtype, first.type.dtype)
    return isinstance(op, _MOVES | ops.TrainingOnly)


def _solve(fn: str, y: Array, constant: Array, is_first: bool) -> Array:
    """The x of `y = fn(x, constant)`, or of `y = fn(constant, x)`."""
    match fn:
        case "add":
            y = y - constant
        case "mul":
            y = y / constant
        case "sub":
            y = y + constant if is_first else constant - y
        case "div" if is_first:
            y = y * constant
        case "div":
            y = constant / np.copysign(1 + np.abs(y), y)  # clear of the pole
    return y


def _along(vector: Value, axis: int, rank: int) -> Array:
    data = vector.weight.read() if vector.is_constant else np.array([np.nan])
    return data.astype(np.float64).reshape(-1, *[1] * (rank - axis - 1))
