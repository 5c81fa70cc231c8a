"""Finds Keras's recurrent cells in the body of a loop, by what they compute.

Releases of Keras, and its two `implementation`s, multiply and split in different orders. So each
gate is read as a sum of products, whatever way it was written, and the kernels are put together
from those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.traced.patterns import either_way, number, operands_of

_MAX_DEPTH = 12
# The activations that Keras spells with several ops.
_COMPOSED = (
    *map(ops.Unary, ("swish", "gelu", "gelu_tanh", "mish", "hard_swish")),
    *(ops.Unary("hard_sigmoid", slope, 0.5) for slope in (0.2, 1 / 6)),
)
_LARGE = np.geomspace(10, 1e38, 200)
_PROBES = np.concatenate([np.linspace(-10, 10, 801), _LARGE, -_LARGE])
"""Two functions that agree on these numbers are taken for the same."""


class Found(NamedTuple):
    cell: ops.Cell
    weights: list[Weight]


class _Sum(NamedTuple):
    """Products of tensors with kernels, and a bias."""

    terms: dict[Value, tuple[Op, Weight]]
    bias: Weight

    def reads(self, *sources: Value) -> bool:
        return set(self.terms) == set(sources)


def find_cell(x: Value, states: Sequence[Value], new: Sequence[Value]) -> Found | None:
    """The cell that makes the `new` states from a step `x` and the first one or two `states`."""
    found = _lstm(x, *states[:2], *new[:2]) if len(states) > 1 else None
    return found or _gru(x, states[0], new[0]) or _simple(x, states[0], new[0])


def _simple(x: Value, h: Value, new: Value) -> Found | None:
    activation, total = _gate(new)
    if not (total and total.reads(x, h) and _are_linear([total])):
        return None
    return Found(ops.SimpleCell(activation), _weights([total], x, h))


def _lstm(x: Value, h: Value, c: Value, new_h: Value, new_c: Value) -> Found | None:
    shown = ((o, _activated(y)) for o, y in either_way(new_h, "mul"))
    for output, (activation, source) in shown:
        for forget, written in _with_factor(new_c, c) if source is new_c else ():
            for entry, candidate in either_way(written, "mul"):
                functions, found = zip(*map(_gate, (entry, forget, candidate, output)), strict=True)
                gate, sums = functions[0], [total for total in found if total and total.reads(x, h)]
                if functions != (gate, gate, activation, gate) or len(sums) < 4:
                    continue
                if _are_linear(sums):
                    return Found(ops.LstmCell(activation, gate), _weights(sums, x, h))
                match [{total.terms[source][0] for total in sums} for source in (x, h)]:
                    case first, second if len(first) == len(second) == 1:
                        conv, recurrent = first.pop(), second.pop()
                        if isinstance(conv, ops.Conv) and isinstance(recurrent, ops.Conv):
                            cell = ops.ConvLstmCell(conv, recurrent, activation, gate)
                            return Found(cell, _weights(sums, x, h))
    return None


def _gru(x: Value, h: Value, new: Value) -> Found | None:
    for update, written in _with_factor(new, h):
        for rest, candidate in either_way(written, "mul"):
            one, same = operands_of(rest, "sub") or (None, None)
            if one is not None and number(one) == 1 and same is update:
                return _gru_from(x, h, update, *_activated(candidate))
    return None


def _gru_from(
    x: Value, h: Value, update: Value, activation: ops.Unary, total: Value
) -> Found | None:
    gate, z = _gate(update)
    for fresh, past in either_way(total, "add"):
        for reset, inner, is_after in _resets(past, h):
            (function, r), first = _gate(reset), _sum(fresh)
            if not (z and r and first and z.reads(x, h) and r.reads(x, h) and first.reads(x)):
                continue
            if function != gate or not _are_linear([z, r, first, inner]):
                continue
            bias = first.bias if is_after else first.bias + inner.bias
            weights = _weights([z, r, _Sum(first.terms | inner.terms, bias)], x, h)
            if is_after:  # the other gates' recurrent biases are in their sums already
                weights.append(Weight.concatenate([Weight.zeros(2 * bias.size), inner.bias], 0))
            return Found(ops.GruCell(activation, gate, is_after), weights)
    return None


def _resets(past: Value, h: Value) -> Iterator[tuple[Value, _Sum, bool]]:
    """Reads `r * (h @ k)` or `(r * h) @ k` as r, `h @ k`, and whether it is the first."""
    for reset, product in either_way(past, "mul"):
        if (inner := _sum(product)) and inner.reads(h):
            yield reset, inner, True
    if (inner := _sum(past)) and len(inner.terms) == 1:
        ((gated, term),) = inner.terms.items()
        for reset, state in either_way(gated, "mul"):
            if state is h:
                yield reset, _Sum({h: term}, inner.bias), False


def _with_factor(total: Value, state: Value) -> Iterator[tuple[Value, Value]]:
    """Reads `factor * state + rest` as the factor and the rest."""
    for kept, rest in either_way(total, "add"):
        yield from ((factor, rest) for factor, same in either_way(kept, "mul") if same is state)


def _are_linear(sums: Sequence[_Sum]) -> bool:
    terms = [term for total in sums for term in total.terms.items()]
    return all(op == ops.Linear() and source.rank == 2 for source, (op, _) in terms)


def _weights(sums: Sequence[_Sum], x: Value, h: Value) -> list[Weight]:
    kernels = ([total.terms[source][1] for total in sums] for source in (x, h))
    parts = (*kernels, [total.bias for total in sums])
    return [Weight.concatenate(each, len(each[0].shape) - 1) for each in parts]


def _gate(y: Value) -> tuple[ops.Unary, _Sum | None]:
    activation, total = _activated(y)
    return activation, _sum(total)


def _sum(y: Value, depth: int = _MAX_DEPTH) -> _Sum | None:
    op, operands = y.op, y.node.operands
    if not depth or not isinstance(y.shape[-1] if y.rank else None, int):
        return None
    if y.is_constant:
        return _Sum({}, y.weight.reshape(-1)) if y.weight.size == y.shape[-1] else None
    if isinstance(op, ops.Linear | ops.Conv) and all(w.is_constant for w in operands[1:]):
        is_plain = getattr(op, "groups", 1) == 1
        return (
            _Sum({operands[0]: (op, operands[1].weight)}, operands[2].weight) if is_plain else None
        )
    if isinstance(op, ops.Slice) and op.axis == y.rank - 1 and op.step == 1:
        if (whole := _sum(operands[0], depth - 1)) is None:
            return None
        part = np.s_[..., op.start : op.stop]
        return _Sum({x: (o, w[part]) for x, (o, w) in whole.terms.items()}, whole.bias[part])
    if op == ops.Binary("add"):
        left, right = (_sum(x, depth - 1) for x in operands)
        if not (left and right) or left.terms.keys() & right.terms.keys():
            return None
        if left.bias.shape == right.bias.shape:
            return _Sum(left.terms | right.terms, left.bias + right.bias)
    return None


def _activated(y: Value) -> tuple[ops.Unary, Value]:
    """The activation that gives `y`, which may be the linear one, and its operand."""
    source, curve = _curve(y, _MAX_DEPTH, {})
    if source is y:
        return ops.LINEAR, y
    if isinstance(y.op, ops.Unary) and y.node.operands[0] is source:
        return y.op, source
    with np.errstate(all="ignore"):
        same = (f for f in _COMPOSED if np.allclose(curve, f.evaluate(_PROBES), 1e-6, 1e-6))
        return next(((function, source) for function in same), (ops.LINEAR, y))


def _curve(y: Value, depth: int, seen: dict[Value, tuple[Value, Array]]) -> tuple[Value, Array]:
    """The earliest tensor that `y` is an elementwise function of, and that function's values."""
    if y not in seen:
        seen[y] = y, _PROBES
        if depth and isinstance(y.op, ops.Unary | ops.Binary):
            numbers = [number(x) for x in y.node.operands]
            pairs = list(zip(y.node.operands, numbers, strict=True))
            found = {x: _curve(x, depth - 1, seen) for x, n in pairs if n is None}
            if len(sources := {source for source, _ in found.values()}) == 1:
                given = [found[x][1] if n is None else np.array(n) for x, n in pairs]
                with np.errstate(all="ignore"):
                    seen[y] = sources.pop(), y.op.evaluate(*given)
    return seen[y]
