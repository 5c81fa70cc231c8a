"""Tensor types, whose sizes may be symbolic."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from kcc.compiler.errors import DynamicSizeError, TypeRuleError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Axes: TypeAlias = tuple[int, ...]


class DType(StrEnum):
    """Element types, spelt as NumPy spells them. All real arithmetic is float32."""

    FLOAT32 = "float32"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    INT8 = "int8"
    """Only for the integers of a quantised constant."""
    BOOL = "bool"
    UNKNOWN = "unknown"


MODEL_DTYPES = (DType.FLOAT32, DType.INT32, DType.INT64, DType.UINT8, DType.BOOL)
"""Those that ops compute with, and so that a model's tensors may have."""


@dataclass(frozen=True)
class Sym:
    """A size known only at run time: `scale * product(names) + offset`."""

    names: tuple[str, ...]
    scale: int = 1
    offset: int = 0

    def __str__(self) -> str:
        text = "*".join(([str(self.scale)] if self.scale != 1 else []) + list(self.names))
        return f"{text}{self.offset:+d}" if self.offset else text

    __repr__ = __str__

    def __add__(self, other: Dim) -> Sym:
        if isinstance(other, int):
            return Sym(self.names, self.scale, self.offset + other)
        if other.names == self.names:
            return Sym(self.names, self.scale + other.scale, self.offset + other.offset)
        return derived_size(f"{self}+{other}")

    __radd__ = __add__

    def __sub__(self, other: int) -> Sym:
        return self + -other

    def __mul__(self, other: Dim) -> Sym:
        if isinstance(other, int):
            return Sym(self.names, self.scale * other, self.offset * other)
        left, right = (derived_size(str(side)) if side.offset else side for side in (self, other))
        return Sym(tuple(sorted(left.names + right.names)), left.scale * right.scale)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Sym:
        if self.scale % divisor == 0:
            return Sym(self.names, self.scale // divisor, self.offset // divisor)
        # Splitting off the whole part gives equal sizes equal names.
        whole, rest = divmod(self.offset, divisor)
        return derived_size(f"({Sym(self.names, self.scale, rest)})/{divisor}") + whole


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]

BATCH = Sym(("N",))


def derived_size(formula: str) -> Sym:
    """A size that is no simple multiple of another. Long formulas are cut down to a digest."""
    return Sym((f"({formula})" if len(formula) <= 24 else _digest(formula),))


def _digest(formula: str) -> str:
    return f"d{zlib.crc32(formula.encode()):08x}"


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def quotient(total: Dim, part: Dim) -> Dim:
    """`total / part`, where the division is known to be exact."""
    if isinstance(part, int):
        return total // part
    if total == part:
        return 1
    if isinstance(total, Sym) and not total.offset and not part.offset:
        names = list(total.names)
        for name in part.names:
            if name in names:
                names.remove(name)
        if len(names) == len(total.names) - len(part.names):
            return (Sym(tuple(names), total.scale) if names else total.scale) // part.scale
    return derived_size(f"{total}/{part}")


def known(dims: Iterable[Dim]) -> tuple[int, ...] | None:
    """The sizes as integers, or None if any is symbolic."""
    sizes = tuple(dims)
    numbers = tuple(dim for dim in sizes if isinstance(dim, int))
    return numbers if len(numbers) == len(sizes) else None


def static(dims: Iterable[Dim]) -> tuple[int, ...]:
    """The sizes as integers, for a caller that has made sure they are known."""
    sizes = tuple(dims)
    numbers = known(sizes)
    if numbers is None:
        raise DynamicSizeError(f"sizes {sizes} must be known", has_batch(sizes))
    return numbers


def has_batch(dims: Iterable[Dim]) -> bool:
    """Whether any of the sizes is a multiple of the batch's."""
    return any(isinstance(dim, Sym) and BATCH.names[0] in dim.names for dim in dims)


@dataclass(frozen=True)
class TensorType:
    """A shape, whose sizes are integers or symbols, and an element type."""

    shape: Shape
    dtype: DType = DType.FLOAT32

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def with_size(self, axis: int, size: Dim) -> TensorType:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def fits(self, other: TensorType) -> bool:
        """Whether both could be the type of one tensor."""
        return self == other or (self.dtype == other.dtype and shapes_fit(self.shape, other.shape))

    def __str__(self) -> str:
        if self.dtype is DType.UNKNOWN:
            return "?"
        short = self.dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
        return f"{short}[{','.join(map(str, self.shape))}]"


UNKNOWN_TYPE = TensorType((), DType.UNKNOWN)


def shapes_fit(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    """A symbolic size fits any other: only the run can tell them apart."""
    return len(left) == len(right) and all(
        a == b or isinstance(a, Sym) or isinstance(b, Sym) for a, b in zip(left, right, strict=True)
    )


def expect(condition: bool, message: str) -> None:
    if not condition:
        raise TypeRuleError(message)


def expect_shape(actual: TensorType, shape: Sequence[Dim]) -> None:
    if not shapes_fit(actual.shape, shape):
        raise TypeRuleError(f"expected shape {tuple(shape)}, found {actual.shape}")


def expect_axis(x: TensorType, *axes: int) -> None:
    for axis in axes:
        if not 0 <= axis < x.rank:
            raise TypeRuleError(f"axis {axis} is out of range for shape {x.shape}")


def expect_float(*types: TensorType) -> None:
    for type_ in types:
        if type_.dtype is not DType.FLOAT32:
            raise TypeRuleError(f"expected float32, found {type_.dtype}")


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, for shapes of one rank."""
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        raise TypeRuleError(f"shapes {shapes} differ in rank")
    result: list[Dim] = []
    for dims in zip(*shapes, strict=True):
        fixed = {dim for dim in dims if isinstance(dim, int) and dim != 1}
        if len(fixed) > 1:
            raise TypeRuleError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else _joint_size(dims))
    return tuple(result)


def _joint_size(dims: Sequence[Dim]) -> Dim:
    """What dynamic sizes broadcast to. Any of them may be 1, so none can stand for the result.

    It is named after the set of them, as in `(D1|D2)`, which stays as it is on meeting one again.
    """
    sizes = list(dict.fromkeys(dim for dim in dims if isinstance(dim, Sym)))
    if len(sizes) < 2 or has_batch(sizes):  # all inputs have the same batch
        return sizes[0] if sizes else 1
    members = sorted({member for size in sizes for member in _members(size)})
    return Sym((f"({'|'.join(members)})",))


def _members(size: Sym) -> list[str]:
    text = str(size)
    if "|" not in text:
        return [text]
    members = text[1:-1].split("|")
    is_joint = size.names == (text,) and all(x.count("(") == x.count(")") for x in members)
    return members if is_joint else [_digest(text)]


def inverse(perm: Sequence[int]) -> Axes:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def to_channels_first(rank: int) -> Axes:
    return (0, rank - 1, *range(1, rank - 1))


def to_channels_last(rank: int) -> Axes:
    return (0, *range(2, rank), 1)
