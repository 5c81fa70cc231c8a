"""Writes a hash in int64 arithmetic, which wraps round in ONNX Runtime.

ONNX has no exclusive or of integers before opset 18, and no shift of signed ones. So a word is
spread over 64 bools for those, and a product with powers of two puts it together again.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import is_portable, needs_opset
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.ops.hashing import WORD_BITS, Numeral

table = OpTable()

_POWERS = [1 << place for place in range(WORD_BITS)]
_MOST_DIGITS = 19


def _unsigned(e: OnnxEmitter, data: object) -> Tensor:
    return e.literal(np.array(data, np.uint64).view(np.int64), np.int64)


def _weighed(e: OnnxEmitter, x: Tensor, weights: list[int]) -> Tensor:
    """A sum over the last axis. ONNX Runtime's ReduceSum would round such large integers."""
    return e.add("MatMul", e.cast(x, DType.INT64), _unsigned(e, [[w] for w in weights]))


@dataclass(frozen=True)
class _Word:
    """Its tensor has a last axis of size 1."""

    e: OnnxEmitter
    tensor: Tensor

    def bits(self) -> Tensor:
        """The lowest first. Each is moved to the place of the sign."""
        raised = self.e.add("Mul", self.tensor, _unsigned(self.e, _POWERS[::-1]))
        return self.e.add("Less", raised, self.e.ints([0]))

    def _like(self, x: _Word | int) -> _Word:
        return x if isinstance(x, _Word) else _Word(self.e, _unsigned(self.e, [x]))

    def __add__(self, other: _Word | int) -> _Word:
        return _Word(self.e, self.e.add("Add", self.tensor, self._like(other).tensor))

    def __mul__(self, other: _Word | int) -> _Word:
        return _Word(self.e, self.e.add("Mul", self.tensor, self._like(other).tensor))

    def __xor__(self, other: _Word | int) -> _Word:
        e, right = self.e, self._like(other)
        if e.opset >= 18:
            return _Word(e, e.add("BitwiseXor", self.tensor, right.tensor))
        return _Word(e, _weighed(e, e.add("Xor", self.bits(), right.bits()), _POWERS))

    def __rshift__(self, count: int) -> _Word:
        return _Word(self.e, _weighed(self.e, self.bits(), [power >> count for power in _POWERS]))


class _Digits(Numeral):
    def __init__(self, word: _Word, dtype: DType) -> None:
        super().__init__(dtype)
        self._e, self._x = word.e, word.tensor

    @cached_property
    def _spelling(self) -> tuple[Tensor, Tensor]:
        """The characters from the last to the first, and how many there are."""
        e, zero, ten = self._e, self._e.ints([0]), self._e.ints([10])
        count = min(self.width, _MOST_DIGITS)
        # Division rounds towards zero, so this holds for the least integer too, unlike Abs.
        rests = e.add("Div", self._x, e.ints(10**place for place in range(count)))
        if count < self.width:
            rests = e.add("Concat", rests, e.add("Mul", self._x, zero), axis=-1)
        digits = e.add("Abs", e.add("Sub", rests, e.add("Mul", e.add("Div", rests, ten), ten)))
        is_first = e.literal(np.arange(self.width) == 0, bool)
        is_digit = e.add("Or", e.add("Not", e.add("Equal", rests, zero)), is_first)
        codes = e.add("Add", digits, e.ints([ord("0")]))
        sign = e.cast(e.add("Less", self._x, zero), DType.INT64)
        length = e.add("Add", _weighed(e, is_digit, [1] * self.width), sign)
        return e.add("Where", is_digit, codes, e.ints([ord("-")])), length

    @property
    def length(self) -> _Word:
        return _Word(self._e, self._spelling[1])

    def weighed(self, weights: Array) -> _Word:
        e, (characters, length) = self._e, self._spelling
        rows = e.add("Gather", _unsigned(e, weights), e.with_axes("Squeeze", length, [-1]))
        return _Word(e, _weighed(e, e.add("Mul", characters, rows), [1] * self.width))

    def if_shorter(self, length: int, yes: _Word, no: _Word) -> _Word:
        is_shorter = self._e.add("Less", self.length.tensor, self._e.ints([length]))
        return _Word(self._e, self._e.add("Where", is_shorter, yes.tensor, no.tensor))


def _why_not_hash(op: ops.Hash, query: Query, *operands: Value) -> str | None:
    if is_portable(query):
        return "a hash needs 64-bit integers, which the runtimes that --unroll is for lack"
    return needs_opset(query, 11, "a hash")


@table.op(ops.Hash, why_illegal=_why_not_hash)
def hash_(op: ops.Hash, e: OnnxEmitter, *operands: Value) -> Tensor:
    words = [_Word(e, e.with_axes("Unsqueeze", e.cast(x, DType.INT64), [-1])) for x in operands]
    digest = op.digest(words, _Digits(words[0], operands[0].type.dtype))
    # The digest is unsigned, so its remainder is put together from those of its bits.
    total = _weighed(e, digest.bits(), [power % op.bins for power in _POWERS])
    return e.with_axes("Squeeze", e.add("Mod", total, e.ints([op.bins])), [-1])
