"""Buffers, and strided views of them. A reshape, a slice or a transpose only makes a new view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Weight

C_TYPES = {
    DType.FLOAT32: "float",
    DType.INT32: "int32_t",
    DType.INT64: "int64_t",
    DType.UINT8: "uint8_t",
    DType.BOOL: "uint8_t",
}
_ELEMENT_BYTES = {"float": 4, "int32_t": 4, "int64_t": 8, "uint8_t": 1}


@dataclass(eq=False)
class Buffer:
    """An array of the C program: a constant, a port, or else a part of the arena."""

    name: str
    dtype: DType
    count: int
    weight: Weight | None = None
    is_port: bool = False
    role: str = ""
    """What a function calls it, if that is not plain from how it is used."""

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype]

    @property
    def bytes(self) -> int:
        return self.count * _ELEMENT_BYTES[self.c_type]

    @property
    def is_in_arena(self) -> bool:
        return self.weight is None and not self.is_port


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    counters: tuple[tuple[str, int], ...] = ()
    """The loop counters that add to the offset, each with its stride."""

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> Tensor:
        return Tensor(buffer, tuple(shape), dense_strides(shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        (merged,) = merge_axes(self)
        return merged.strides == (1,)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == self.buffer.count

    @property
    def has_vectors(self) -> bool:
        """Whether neighbours along its innermost axis are neighbours in memory, or one element."""
        return merge_axes(self)[0].strides[-1] in (0, 1)

    @property
    def index(self) -> str:
        """Where its first element is in the buffer, in C."""
        terms = [name if step == 1 else f"{name} * {step}" for name, step in self.counters if step]
        return " + ".join([*terms, *[str(self.offset)] * bool(self.offset)]) or "0"

    def reshape(self, *shape: int) -> Tensor:
        """For a dense tensor. One size may be -1."""
        assert self.is_dense
        sizes = tuple(self.size // -math.prod(shape) if size == -1 else size for size in shape)
        return replace(self, shape=sizes, strides=dense_strides(sizes))

    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def transpose(self, *perm: int) -> Tensor:
        return self.view([self.shape[a] for a in perm], [self.strides[a] for a in perm])

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        axes = zip(self.shape, self.strides, strict=True)
        return self.view(shape, [stride if size > 1 else 0 for size, stride in axes])

    def slice(self, axis: int, kept: range) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        moved = replace(self, offset=self.offset + kept.start * self.strides[axis])
        return moved.view(shape, strides)

    def split(self, axis: int, parts: int) -> Tensor:
        """With one axis as two, of which the first counts the parts."""
        size, stride = self.shape[axis] // parts, self.strides[axis]
        return self.view(
            (*self.shape[:axis], parts, size, *self.shape[axis + 1 :]),
            (*self.strides[:axis], size * stride, stride, *self.strides[axis + 1 :]),
        )

    def at(self, counter: str, axis: int = 0) -> Tensor:
        """The part at a position that a C variable holds. The axis goes."""
        counters = (*self.counters, (counter, self.strides[axis] * (self.shape[axis] > 1)))
        others = [other for other in range(len(self.shape)) if other != axis]
        return replace(self, counters=counters).transpose(*others)


def merge_axes(*tensors: Tensor) -> list[Tensor]:
    """Tensors of one shape, with as few axes as keep the order of their elements; at least one."""
    shape: list[int] = []
    strides: list[list[int]] = []
    for axis, size in enumerate(tensors[0].shape):
        steps = [tensor.strides[axis] for tensor in tensors]
        if size == 1:
            continue
        if shape and strides[-1] == [step * size for step in steps]:
            shape[-1], strides[-1] = shape[-1] * size, steps
        else:
            shape.append(size)
            strides.append(steps)
    if not shape:
        return [tensor.view([1], [1]) for tensor in tensors]
    return [x.view(shape, own) for x, own in zip(tensors, zip(*strides, strict=True), strict=True)]
