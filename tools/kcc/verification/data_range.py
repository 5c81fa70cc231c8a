"""Estimates the range of a model's data from the statistics, scales and tables near its inputs.

Each op near the inputs gives a *hint*: sample values that suit its operand. An embedding hints at
ids in its table, a batchnorm at numbers around its mean, and most ops at numbers near zero. Hints
are propagated back to the inputs through invertible ops, and the one of highest priority wins.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, Dim, DType
from kcc.verification.noise import ORDERINGS

NONE, NEUTRAL, SCALED, TABLE, STATISTICS, IDS = range(6)
"""The priorities of hints, lowest first."""
SMALL_IDS = 4

_MOVES = ops.Reshape | ops.Flatten | ops.Slice | ops.Transpose | ops.Concat | ops.Tile | ops.Gather
_SOLVABLE = ("add", "sub", "mul", "div", "min", "max")
_LARGEST_INVERTED_KERNEL = 1 << 16
_INVERSES: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("linear", "clip", "relu", "abs", "floor", "ceil", "round"), np.asarray),
    "neg": np.negative,
    "log": np.exp,
    "log1p": np.expm1,
    "sqrt": np.square,
}


class Hint(NamedTuple):
    """A suggested value and its priority, for each element of a tensor."""

    numbers: Array
    priority: Array

    @staticmethod
    def of(numbers: Array, priority: Array | float) -> Hint:
        possible = np.abs(numbers) < np.finfo(np.float32).max
        return Hint(numbers, np.where(possible, priority, NONE).astype(np.float32))

    def merged(self, other: Hint) -> Hint:
        wins = other.priority > self.priority
        return Hint(*(np.where(wins, new, old) for new, old in zip(other, self, strict=True)))


class HintPropagator:
    """`near_zero` draws the default values; `sizes` fixes the inputs' dynamic dimensions."""

    def __init__(
        self,
        sizes: dict[Dim, int],
        near_zero: Callable[[tuple[int, ...]], Array],
        random: np.random.Generator,
    ) -> None:
        self._sizes = sizes
        self._near_zero = near_zero
        self._random = random

    def of_inputs(self, graph: Graph) -> list[Hint]:
        reachable = self._reachable(graph)
        hints: dict[Value, Hint] = {}
        outputs = {port.value for port in graph.outputs}

        def final(value: Value) -> Hint:
            default = Hint.of(self._near_zero(self._shape(value)), NEUTRAL * (value in outputs))
            return hints.pop(value).merged(default) if value in hints else default

        with np.errstate(all="ignore"):
            for node in reversed(graph.nodes()):
                if reachable.isdisjoint(node.operands):
                    continue
                is_inverted = node.result in reachable
                found = (
                    self._invert(node, final(node.result))
                    if is_inverted
                    else self._hints_from(node)
                )
                for value, hint in found:
                    if value in reachable:
                        hints[value] = hints[value].merged(hint) if value in hints else hint
            return [final(port.value) for port in graph.inputs]

    def _reachable(self, graph: Graph) -> set[Value]:
        """The inputs, and the values computed from one through invertible ops only."""
        reachable = {port.value for port in graph.inputs}
        for node in graph.nodes():
            if reachable.isdisjoint(node.operands) or not _is_invertible(graph, node):
                continue
            if all(map(self._is_sized, (*node.operands, node.result))):
                reachable.add(node.result)
        return reachable

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else self._sizes[dim] for dim in value.shape)

    def _is_sized(self, value: Value) -> bool:
        return all(isinstance(dim, int) or dim in self._sizes for dim in value.shape)

    def _hints_from(self, node: Node) -> Iterator[tuple[Value, Hint]]:
        """The hints that start at an op which is not inverted."""
        op, first, last = node.op, node.operands[0], node.operands[-1]
        if isinstance(op, ops.Gather | ops.OneHot) and self._is_sized(last):
            size = op.depth if isinstance(op, ops.OneHot) else first.shape[op.axis]
            size = size if isinstance(size, int) else SMALL_IDS
            ids = self._random.integers(0, size, self._shape(last)).astype(np.float64)
            yield last, Hint.of(ids, IDS + 1 / size)  # the smallest table decides
        elif isinstance(op, ops.BatchNorm) and self._is_sized(first):
            mean, variance = (_along(v, op.axis, first.rank) for v in node.operands[3:])
            spread = np.sqrt(3 * variance) * self._near_zero(self._shape(first))
            yield first, Hint.of(mean + spread, STATISTICS)
        elif isinstance(op, ops.Binary) and first.is_constant != last.is_constant:
            x, table = (last, first) if first.is_constant else (first, last)
            if self._is_sized(x):
                yield from self._from_table(op.fn, x, table.weight.read().astype(np.float64))

    def _from_table(self, fn: str, x: Value, table: Array) -> Iterator[tuple[Value, Hint]]:
        """A vocabulary hints at its entries, and thresholds at numbers on either side."""
        entries, shape = np.unique(table[np.isfinite(table)]), self._shape(x)
        if fn in ("equal", "not_equal", "sub") and len(entries) > 1:
            yield x, Hint.of(self._random.choice(entries, shape), TABLE)
        elif fn in ORDERINGS and len(entries) > 1:
            place = self._random.integers(0, len(entries), shape)
            spread = np.gradient(entries)[place] * self._near_zero(shape)
            yield x, Hint.of(entries[place] + spread, TABLE)
        elif fn in ORDERINGS and len(entries) == 1 and abs(entries[0]) > 1:
            yield x, Hint.of(entries[0] * (1 + self._near_zero(shape)), NEUTRAL)

    def _invert(self, node: Node, hint: Hint) -> Iterator[tuple[Value, Hint]]:
        """The operands that would give the hinted result."""
        op, x, (y, priority) = node.op, node.operands[0], hint
        if isinstance(op, _MOVES):
            yield from self._move_back(node, hint)
        elif isinstance(op, ops.Linear):
            kernel, bias = (v.weight.read().astype(np.float64) for v in node.operands[1:])
            if priority.max(initial=NONE) == STATISTICS and np.isfinite(kernel).all():
                yield x, Hint.of((y - bias) @ np.linalg.pinv(kernel, 1e-3), STATISTICS)
        elif isinstance(op, ops.ChannelAffine):
            scale, shift = (_along(v, op.axis, x.rank) for v in node.operands[1:])
            yield x, Hint.of((y - shift) / scale, np.maximum(priority, SCALED))
        elif isinstance(op, ops.Binary):
            x, constant = reversed(node.operands) if x.is_constant else node.operands
            numbers = _solve(op.fn, y, constant.weight.read(), x is node.operands[0])
            is_bound = op.fn in ("min", "max")
            yield x, Hint.of(numbers, priority if is_bound else np.maximum(priority, SCALED))
        elif isinstance(op, ops.Unary):
            yield x, Hint.of(_INVERSES[op.fn](y), priority)
        elif isinstance(op, ops.Cast) and x.op in (ops.Binary("mul"), ops.Binary("div")):
            yield x, Hint(y + 0.5 * (priority > IDS), priority)  # so that truncating gives y
        else:
            yield x, hint

    def _move_back(self, node: Node, hint: Hint) -> Iterator[tuple[Value, Hint]]:
        """Runs the op on element indices, to find where each element of its result came from."""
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
        numbers, priority = np.zeros(ends[-1]), np.zeros(ends[-1], np.float32)
        numbers[moved], priority[moved] = hint
        for value, place in zip(node.operands, places, strict=True):
            yield value, Hint(numbers[place], priority[place])


def _is_invertible(graph: Graph, node: Node) -> bool:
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
        return op.fn in _SOLVABLE and variables == [node.result.shape]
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
            y = constant / np.copysign(1 + np.abs(y), y)  # avoids dividing by zero
    return y


def _along(vector: Value, axis: int, rank: int) -> Array:
    data = vector.weight.read() if vector.is_constant else np.array([np.nan])
    return data.astype(np.float64).reshape(-1, *[1] * (rank - axis - 1))
