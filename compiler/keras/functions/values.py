"""What functions pass to each other besides tensors, and how an argument is read.

A tensor is a `Value`, or a NumPy array if it is known while compiling.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from kcc.compiler.errors import DynamicSizeError, UnknownNameError, UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import MODEL_DTYPES, Array, Dim, DType, Sym, expect, has_batch, known

MAX_RANK = 12
COMPLEX_TYPES = ("complex64", "complex128")

_DTYPES: dict[str, DType] = {dtype.value: dtype for dtype in MODEL_DTYPES}
_DTYPES |= dict.fromkeys(("float", "float64", "double"), DType.FLOAT32) | {"int": DType.INT64}


def refuse(reason: str) -> NoReturn:
    raise UnsupportedError(reason)


@dataclass(frozen=True)
class Name:
    """A module, or something in one, by its dotted path."""

    path: str


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    receiver: Any


@dataclass(frozen=True, eq=False)
class Complex:
    """Complex numbers, as two real tensors of one shape."""

    real: Any
    imaginary: Any


class Shape(tuple[Any, ...]):
    """A tensor's `.shape`: a tuple of integers and `Sizes`, with a few methods."""


@dataclass(frozen=True, eq=False)
class Sizes:
    """An integer, or a vector of them, that depends on sizes known only at run time."""

    dims: tuple[Dim, ...]
    sources: tuple[Value, ...]
    """The tensors whose shapes give those sizes at run time."""
    scalar: bool = False

    def part(self, dims: Sequence[Dim], scalar: bool = False) -> Sizes | Array:
        """New `Sizes` that are read from the same source tensors."""
        if (numbers := known(dims)) is None:
            return Sizes(tuple(dims), self.sources, scalar)
        return np.array(numbers[0] if scalar else numbers, np.int32)

    def as_value(self, b: Builder) -> Value:
        vector = b.concat([self._count(b, dim) for dim in self.dims], 0)
        return b.cast(b.squeeze(vector, 0) if self.scalar else vector, DType.INT32)

    def _count(self, b: Builder, dim: Dim) -> Value:
        if isinstance(dim, int):
            return b.constant(np.array([dim], np.float32))
        for source in self.sources:
            for size in source.shape:
                if (
                    isinstance(size, Sym)
                    and size.names == dim.names
                    and dim.scale % size.scale == 0
                ):
                    times = dim.scale // size.scale
                    count = b.reduce("sum", b.broadcast(1.0, [size], [source]), [0], keepdims=True)
                    count = count if times == 1 else b.times(count, times)
                    rest = dim.offset - times * size.offset
                    return b.plus(count, rest) if rest else count
        if len(dim.names) == 1:
            problem = f"the size {dim} is used as a number, but no tensor has it"
            raise DynamicSizeError(problem, has_batch([dim]))
        first, others = Sym(dim.names[:1], dim.scale), Sym(dim.names[1:])
        return b.plus(b.times(self._count(b, first), self._count(b, others)), dim.offset)


def expect_rank(rank: int) -> None:
    expect(rank <= MAX_RANK, f"a shape has more than {MAX_RANK} axes")


def shape_of(x: Value) -> Sizes:
    return Sizes(x.shape, (x,))


def is_tensor(x: Any) -> bool:
    return isinstance(x, Value | Sizes | Complex | np.ndarray)


def is_complex(x: Any) -> bool:
    """Whether it is a complex tensor, or such a constant of the user's program."""
    return isinstance(x, Complex | complex) or (isinstance(x, np.ndarray) and x.dtype.kind == "c")


def is_number(x: Any) -> bool:
    """Whether it is a constant scalar."""
    return isinstance(x, int | float) or (isinstance(x, np.ndarray) and x.ndim == 0)


def describe(x: Any) -> str:
    if isinstance(x, Name):
        return f"{x.path!r}, which kcc does not know as a value"
    if isinstance(x, Sizes):
        return "a size known only at run time"
    if isinstance(x, Complex):
        return "complex numbers, which kcc does not take here"
    if is_tensor(x):
        return "a tensor"
    return repr(x)[:40] if isinstance(x, int | float | str | None) else f"a {type(x).__name__}"


def expect_fixed(x: Any, what: str) -> None:
    if isinstance(x, Sizes):
        raise DynamicSizeError(f"{what} {describe(x)}", has_batch(x.dims))


def number(x: Any) -> float:
    expect_fixed(x, "expected a fixed number, found")
    if not is_number(x):
        refuse(f"expected a fixed number, found {describe(x)}")
    return float(x)


def integer(x: Any) -> int:
    expect_fixed(x, "expected a fixed integer, found")
    if not is_number(x) or np.asarray(x).dtype.kind not in "iub":
        refuse(f"expected a fixed integer, found {describe(x)}")
    return int(x)


def integers(x: Any, count: int = 1) -> tuple[int, ...]:
    """A sequence of integers, or one repeated `count` times."""
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim):
        return tuple(integer(np.asarray(n) if isinstance(n, np.generic) else n) for n in x)
    return (integer(x),) * count


def truth(x: Any) -> bool:
    expect_fixed(x, "a condition depends on")
    if is_tensor(x) and not is_number(x):
        refuse("a condition depends on a tensor; use `where` for that")
    if not (is_number(x) or isinstance(x, str | list | tuple | dict | None)):
        refuse(f"a condition depends on {describe(x)}")
    return bool(x)


def text(x: Any) -> str:
    if not isinstance(x, str):
        refuse(f"expected a string, found {describe(x)}")
    return x


def type_name(x: Any) -> str:
    return x.path.rpartition(".")[2] if isinstance(x, Name) else text(x)


def dtype_of(x: Any, default: DType = DType.FLOAT32) -> DType:
    if x is None:
        return default
    name = type_name(x)
    if name not in _DTYPES:
        raise UnknownNameError(f"kcc has no element type {name!r}")
    return _DTYPES[name]


def sizes(x: Any) -> Sizes:
    """Reads a shape, or one size, in any of the ways it can be written."""
    if isinstance(x, Sizes):
        return x
    if not isinstance(x, list | tuple):
        return Sizes(integers(x), (), is_number(x))
    parts = [n if isinstance(n, Sizes) and n.scalar else Sizes((integer(n),), ()) for n in x]
    return joined(parts)


def joined(parts: Sequence[Sizes]) -> Sizes:
    sources = dict.fromkeys(source for part in parts for source in part.sources)
    return Sizes(tuple(dim for part in parts for dim in part.dims), tuple(sources))


def are_sizes(*items: Any) -> bool:
    """Whether these are all integer vectors or scalars, of which some are symbolic."""
    parts = [n for x in items for n in (x if isinstance(x, list | tuple) else [x])]
    return any(isinstance(n, Sizes) for n in parts) and all(
        isinstance(n, Sizes | int)
        or (isinstance(n, np.ndarray) and n.ndim < 2 and n.dtype.kind == "i")
        for n in parts
    )


def combine_sizes(fn: str, left: Sizes, right: Sizes) -> Sizes | Array | None:
    """Arithmetic that keeps sizes symbolic, or None where it cannot."""
    count = max(len(left.dims), len(right.dims))
    first, second = (
        side.dims * count if len(side.dims) == 1 else side.dims for side in (left, right)
    )
    dims = [_combine(fn, a, b) for a, b in zip(first, second, strict=True)]
    if None in dims:
        return None
    return joined([left, right]).part(
        [d for d in dims if d is not None], left.scalar and right.scalar
    )


def _combine(fn: str, left: Dim, right: Dim) -> Dim | None:
    if any(isinstance(n, Sym) and (len(n.names) > 8 or n.scale >> 32) for n in (left, right)):
        return None
    if fn == "add":
        return left + right
    if fn == "sub" and isinstance(right, int):
        return left - right
    if any(isinstance(n, int) and n <= 0 for n in (left, right)):
        return None
    if fn == "mul":
        return left * right
    return left // right if fn == "floor_div" and isinstance(right, int) else None
