"""A Hash, as the statements that the op's own formula writes when it is given C's variables."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partialmethod

import numpy as np

from kcc.backends.c.emitter import CEmitter
from kcc.backends.c.function import Function
from kcc.backends.c.tensors import Tensor, merge_axes
from kcc.backends.common.op_table import OpTable
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.hashing import WORD_BITS, Numeral

table = OpTable()


@dataclass(frozen=True)
class _Word:
    f: Function
    name: str

    @staticmethod
    def of(f: Function, code: str) -> _Word:
        return _Word(f, f.let("uint64_t", "word", code))

    def _apply(self, operator: str, other: _Word | int) -> _Word:
        right = other.name if isinstance(other, _Word) else f"UINT64_C({other % (1 << WORD_BITS)})"
        return _Word.of(self.f, f"{self.name} {operator} {right}")

    __add__ = __radd__ = partialmethod(_apply, "+")
    __mul__ = __rmul__ = partialmethod(_apply, "*")
    __xor__ = __rxor__ = partialmethod(_apply, "^")
    __rshift__ = partialmethod(_apply, ">>")


class _Text(Numeral):
    def __init__(self, e: CEmitter, f: Function, x: Tensor) -> None:
        super().__init__(x.dtype)
        self._e, self._f, self._x = e, f, x
        self._length: _Word | None = None

    @property
    def length(self) -> _Word:
        if self._length is None:
            self._f.line(f"uint8_t text[{self.width}];")
            self._length = _Word.of(self._f, f"spell_backwards({self._f.element(self._x)}, text)")
        return self._length

    def weighed(self, weights: Array) -> _Word:
        stored = self._e.store(Weight.of(weights.view(np.int64)), weights.tobytes(), DType.INT64)
        call = self._f.spell("weigh_text", "text", self.length.name, stored, self.width)
        return _Word.of(self._f, call)

    def if_shorter(self, length: int, yes: _Word, no: _Word) -> _Word:
        return _Word.of(self._f, f"{self.length.name} < {length} ? {yes.name} : {no.name}")


@table.op(ops.Hash)
def hash_(op: ops.Hash, e: CEmitter, *operands: Value) -> Tensor:
    y = e.new_result()
    merged = merge_axes(y, *(e[x].broadcast(y.shape) for x in operands))
    with e.function() as f, f.each(len(merged[0].shape), *merged) as (result, *sources):
        words = [_Word(f, f"(uint64_t){f.element(x)}") for x in sources]
        digest = op.digest(words, _Text(e, f, sources[0]))
        f.line(f"{f.element(result, is_written=True)} = (int64_t)({digest.name} % {op.bins}u);")
    return y
