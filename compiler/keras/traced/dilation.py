"""TensorFlow dilates a convolution by putting it between SpaceToBatchND and BatchToSpaceND."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value, operands_first
from kcc.compiler.ir.types import Sym, known, static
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
        value, rates = c.real(x), integers(block)
        shape = [
            Sym((f"block{len(self._opened)}_{axis}",)) if rate > 1 else size
            for axis, (rate, size) in enumerate(
                zip(_by_axis(value, rates), value.shape, strict=True)
            )
        ]
        stand_in = c.b.add(ops.Input(value.type.with_shape(shape)))
        self._opened[stand_in] = _Opened(value, rates, pads)
        return stand_in

    def close(self, c: Context, y: Any, block: Any, crops: Any) -> Value:
        source, chain = c.tensor(y), []
        while isinstance(source.op, ops.Conv | ops.Transpose):
            chain.append(source.node)
            source = source.node.operands[0]
        if source not in self._opened or self._opened[source].rates != integers(block):
            refuse(_REASON)
        x, rates, pads = self._opened[source]
        margins = [(0, 0)] * x.rank
        for i in range(len(rates)):
            margins[i + 1] = _margin(pads, crops, (i, 0)), _margin(pads, crops, (i, 1))
        steps = _by_axis(x, rates)
        for node in reversed(chain):
            op = node.op
            if isinstance(op, ops.Transpose):
                steps, margins = [steps[a] for a in op.perm], [margins[a] for a in op.perm]
            elif isinstance(op, ops.Conv):
                is_plain = {*op.strides, *op.dilations, steps[0], steps[-1]} == {1}
                if not is_plain or op.pads == "same" or any(map(any, (*op.pads, margins[-1]))):
                    refuse(_REASON)
                window = static(node.operands[1].shape[:-2])
                spread = tuple(s if k > 1 else 1 for s, k in zip(steps[1:-1], window, strict=True))
                op = replace(op, dilations=spread, pads=tuple(margins[1:-1]))
                margins = [(0, 0)] * x.rank
            x = c.b.add(op, x, *node.operands[1:])
        return c.b.pad(x, margins)

    def checked(self, b: Builder, results: Sequence[Value]) -> list[Value]:
        """The results, or refusals in their place if they depend on a stand-in."""
        needed = operands_first(x.node for x in results) if self._opened else ()
        if any(node.result in self._opened for node in needed):
            refusal = b.add(ops.Opaque("SpaceToBatchND", _REASON, remedy=ops.Remedy.NONE))
            return [refusal] * len(results)
        return list(results)


def _by_axis(x: Value, rates: Sequence[int]) -> list[int]:
    return [1, *rates, *[1] * (x.rank - 1 - len(rates))]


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
        return int(
            data[tuple(i if n > 1 else 0 for i, n in zip(index, data.shape, strict=True))]
        ), None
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
