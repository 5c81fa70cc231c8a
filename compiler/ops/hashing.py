"""TensorFlow's hashes of integers.

Each is written once, over `Words` of 64 bits that wrap round. NumPy computes with those here, and
a target that has 64-bit integers can give its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kcc.compiler.ir.traits import Elementwise
from kcc.compiler.ir.types import Array, DType, TensorType, broadcast_shapes, expect

Word = Any
"""It has `+`, `*` and `^` with its like and with unsigned integers, and a `>>` that adds zeros."""

WORD_BITS = 64
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_CROSS_SEED, _CROSS_FACTOR = 0xDECAFCAFFE, 0xC6A4A7935BD1E995
_SIP_SEEDS = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_LONGEST = {DType.INT32: 11, DType.INT64: 20}


class Numeral(ABC):
    """Integers as decimal text, which is what TensorFlow hashes."""

    def __init__(self, dtype: DType) -> None:
        self.width = _LONGEST[dtype]

    @property
    @abstractmethod
    def length(self) -> Word: ...

    @abstractmethod
    def weighed(self, weights: Array) -> Word:
        """The sum of the characters, each times `weights[length, its place from the end]`."""

    @abstractmethod
    def if_shorter(self, length: int, yes: Word, no: Word) -> Word: ...

    def read(self, size: int, start: int | Callable[[int], int]) -> Word:
        """Characters as a little-endian number. `start` may count from the end, or be a function
        of the length.
        """
        weights = np.zeros((self.width + 1, self.width), np.uint64)
        for length in range(self.width + 1):
            first = start(length) if callable(start) else start + length * (start < 0)
            for position in range(max(first, 0), min(first + size, length)):
                weights[length, length - 1 - position] = 1 << 8 * (position - first)
        return self.weighed(weights)


@dataclass(frozen=True)
class Hash(Elementwise):
    """An int64 in [0, bins), as TensorFlow's hashes give it.

    `method` "farm" is FarmHash's Fingerprint64 of an integer's decimal text, and "sip" is
    SipHash-2-4 of that text under a `key` of two integers. "cross" mixes several integers.
    """

    method: str
    bins: int
    key: tuple[int, ...] = ()

    def infer(self, *operands: TensorType) -> TensorType:
        expect(self.method in ("farm", "sip", "cross"), f"no hash {self.method!r}")
        expect(len(self.key) == 2 * (self.method == "sip"), f"the key is {self.key}")
        expect(0 < self.bins < 1 << 56, f"there are {self.bins} bins")
        count = len(operands)
        expect(count > 1 if self.method == "cross" else count == 1, f"it has {count} operands")
        expect(all(x.dtype in _LONGEST for x in operands), "it takes only int32 and int64")
        return TensorType(broadcast_shapes(*(x.shape for x in operands)), DType.INT64)

    def evaluate(self, *operands: Array) -> Array:
        words = [x.astype(np.int64).view(np.uint64)[..., None] for x in operands]
        return np.asarray(self.digest(words, _Digits(operands[0]))[..., 0] % self.bins, np.int64)

    def digest(self, words: Sequence[Word], text: Numeral) -> Word:
        """The hash before it is put in a bin. `text` is that of the first operand."""
        if self.method == "cross":
            return _cross(words)
        return _farm_hash(text) if self.method == "farm" else _sip_hash(text, self.key)


class _Digits(Numeral):
    """Its words have a last axis of size 1, since NumPy warns when a scalar wraps round."""

    def __init__(self, x: Array) -> None:
        super().__init__(DType(x.dtype.name))
        self._x = x

    @cached_property
    def _characters(self) -> Array:
        texts = [str(n).encode()[::-1] for n in self._x.ravel().tolist()]
        codes = np.array(texts, f"S{self.width}").view(np.uint8)
        return codes.reshape(*self._x.shape, self.width).astype(np.uint64)

    @cached_property
    def length(self) -> Word:
        return (self._characters > 0).sum(-1, np.uint64, keepdims=True)

    def weighed(self, weights: Array) -> Word:
        return (self._characters * weights[self.length[..., 0]]).sum(-1, keepdims=True)

    def if_shorter(self, length: int, yes: Word, no: Word) -> Word:
        return np.where(self.length < length, yes, no)


def _rotated(x: Word, right: int) -> Word:
    return (x >> right) + x * (1 << WORD_BITS - right)


def _mixed(x: Word) -> Word:
    return x ^ (x >> 47)


def _cross(words: Sequence[Word]) -> Word:
    digest: Word = _CROSS_SEED
    for word in words:
        digest = (_mixed(word * _CROSS_FACTOR) * _CROSS_FACTOR) ^ (digest ^ _CROSS_FACTOR)
        digest = _mixed(_mixed(digest * _CROSS_FACTOR) * _CROSS_FACTOR)
    return digest


def _farm_hash(text: Numeral) -> Word:
    """It has one formula up to 3 characters. Longer texts differ only in the two words they mix."""
    length, factor = text.length, text.length * 2 + _K2
    first = text.read(1, 0) + text.read(1, lambda n: n // 2) * 256
    short = _mixed((first * _K2) ^ ((text.read(1, -1) * 4 + length) * _K0)) * _K2
    head, tail = text.read(8, 0), text.read(8, -8)
    u = _rotated(tail, 37) * factor + head + _K2
    v = (_rotated(head + _K2, 25) + tail) * factor
    u = text.if_shorter(8, text.read(4, 0) * 8 + length, u)
    v = text.if_shorter(8, text.read(4, -4), v)
    if text.width > 16:
        a, b, c = head * _K1, text.read(8, 8), tail * factor
        u = text.if_shorter(17, u, _rotated(a + b, 43) + _rotated(c, 30) + text.read(8, -16) * _K2)
        v = text.if_shorter(17, v, a + _rotated(b + _K2, 18) + c)
    return text.if_shorter(4, short, _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor)


def _sip_hash(text: Numeral, key: Sequence[int]) -> Word:
    zero = text.length * 0
    state = [zero + (seed ^ key[i % 2] % (1 << WORD_BITS)) for i, seed in enumerate(_SIP_SEEDS)]
    for start in range(0, text.width + 1, 8):
        block = text.read(8, start) + text.if_shorter(start + 8, text.length * (1 << 56), zero)
        new = _sip_rounds(2, state[0], state[1], state[2], state[3] ^ block)
        new[0] = new[0] ^ block
        pairs = zip(state, new, strict=True)
        state = [text.if_shorter(start, *pair) for pair in pairs] if start else new
    a, b, c, d = _sip_rounds(4, state[0], state[1], state[2] ^ 0xFF, state[3])
    return a ^ b ^ c ^ d


def _sip_rounds(count: int, a: Word, b: Word, c: Word, d: Word) -> list[Word]:
    for _ in range(count):
        for first, second in ((13, 16), (17, 21)):
            a, c = a + b, c + d
            b, d = _rotated(b, WORD_BITS - first) ^ a, _rotated(d, WORD_BITS - second) ^ c
            a, c = c, _rotated(a, 32)
    return [a, b, c, d]
