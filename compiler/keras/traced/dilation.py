"""TensorFlow dilates a convolution by putting it between SpaceToBatchND and BatchToSpaceND."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value, operands_first
from kcc.compiler.ir.types import Dim, Shape, Sym, known, static
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import integers, refuse

OPS = {"SpaceToBatchND": "open", "BatchToSpaceND": "close"}
_REASON = "kcc takes SpaceToBatchND and BatchToSpaceND only around a convolution"


class _Opened(NamedTuple):
    x: Value
    rates: tuple[int, ...]
    pads: Any


class Blocks:
    """The ops in between are built on a stand-in, and then again on the real tensor."""

    def __init__(self) -> None:
        self._opened: dict[Value, _Opened] = {}

    def open(self, c: Context, x: Any, block: Any, pads: Any) -> Value:
        """Each dilated axis gets a size of its own, by which it is known wherever it is moved."""
        value, rates = c.real(x), integers(block)
        shape = list(value.shape)
        for axis, rate in enumerate(rates, 1):
            padded = shape[axis] + sum(_element(pads, (axis - 1, side))[0] for side in (0, 1))
            shape[axis] = Sym((f"block{len(self._opened)}_{axis}",)) if rate > 1 else padded
        stand_in = c.b.add(ops.Input(value.type.with_shape(shape)))
        self._opened[stand_in] = _Opened(value, rates, pads)
        return stand_in

    def close(self, c: Context, y: Any, block: Any, crops: Any) -> Value:
        source, chain = c.tensor(y), []
        while isinstance(source.op, ops.Conv | ops.Transpose | ops.Reshape):
            chain.append(source.node)
            source = source.node.operands[0]
        if source not in self._opened or self._opened[source].rates != integers(block):
            refuse(_REASON)
        x, rates, pads = self._opened[source]
        plain, rate_of, margins = [(0, 0)] * x.rank, {}, {}
        for i, (rate, size) in enumerate(zip(rates, source.shape[1:], strict=False)):
            margin = _margin(pads, crops, (i, 0)), _margin(pads, crops, (i, 1))
            if rate > 1:
                rate_of[_name(size)], margins[_name(size)] = rate, margin
            else:
                plain[i + 1] = margin
        x = c.b.pad(x, plain)
        for node in reversed(chain):
            op, (before, *weights) = node.op, node.operands
            if isinstance(op, ops.Reshape):
                x = c.b.reshape(x, _with_same_ones(x, before.shape, node.result.shape))
                continue
            if isinstance(op, ops.Conv):
                space = [_name(size) for size in before.shape[1:-1]]
                is_plain = {*op.strides, *op.dilations} == {1} and rate_of.keys() <= set(space)
                if not is_plain or op.pads == "same" or any(map(any, op.pads)):
                    refuse(_REASON)
                window = zip(space, static(weights[0].shape[:-2]), strict=True)
                spread = tuple(rate_of.get(name, 1) if k > 1 else 1 for name, k in window)
                op = replace(
                    op, dilations=spread, pads=tuple(margins.pop(n, (0, 0)) for n in space)
                )
            x = c.b.add(op, x, *weights)
        return refuse(_REASON) if margins else x

    def checked(self, builder: Callable[[str], Builder], results: Sequence[Value]) -> list[Value]:
        """The results, or refusals in their place if they depend on a stand-in."""
        needed = operands_first(x.node for x in results) if self._opened else ()
        for node in needed:
            if node.result in self._opened:
                op = ops.Opaque("SpaceToBatchND", _REASON, remedy=ops.Remedy.NONE)
                return [builder(node.origin).add(op)] * len(results)
        return list(results)


def _name(size: Dim) -> tuple[str, ...]:
    return size.names if isinstance(size, Sym) else ()


def _with_same_ones(x: Value, before: Shape, after: Shape) -> list[Dim]:
    """The shape of `x` with the axes of size 1 that a Reshape adds to its stand-in, or takes."""
    if [n for n in before if n != 1] != [n for n in after if n != 1]:
        refuse(_REASON)
    kept = iter([size for size, n in zip(x.shape, before, strict=True) if n != 1])
    return [1 if n == 1 else next(kept) for n in after]


def _margin(pads: Any, crops: Any, index: tuple[int, int]) -> int:
    """What is padded and not cropped again. The two share a term that depends on the size."""
    (padded, first), (cropped, second) = _element(pads, index), _element(crops, index)
    if first != second or padded < cropped:
        refuse(_REASON)
    return padded - cropped


def _element(x: Any, index: tuple[int, ...]) -> tuple[int, Any]:
    """One element of a small tensor, as a number plus perhaps a term that only a run can tell."""
    if isinstance(x, np.ndarray) or x.is_constant:
        data = x if isinstance(x, np.ndarray) else x.weight.read()
        place = tuple(i if n > 1 else 0 for i, n in zip(index, data.shape, strict=True))
        return int(data[place]), None
    op, operands = x.op, x.node.operands
    if isinstance(op, ops.Reshape | ops.Slice | ops.Concat) and all(
        known(y.shape) is not None for y in operands
    ):
        places = [np.arange(np.prod(y.shape, dtype=int)).reshape(static(y.shape)) for y in operands]
        owners = [np.full_like(place, i) for i, place in enumerate(places)]
        source = operands[np.asarray(op.evaluate(*owners))[index]]
        flat = np.asarray(op.evaluate(*places))[index]
        return _element(source, tuple(map(int, np.unravel_index(flat, static(source.shape)))))
    if op == ops.Binary("add") and any(y.is_constant for y in operands):
        (p, first), (q, second) = (_element(y, index) for y in operands)
        return p + q, first or second
    return 0, (x, index)
