"""Shapes as Caffe2DML has them: every tensor is a matrix with one sample in each row."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Sym, known

View: TypeAlias = tuple[int, int, int]
"""The (C, H, W) that Caffe2DML takes a row to be."""


def row_shape(value: Value) -> tuple[int, ...]:
    """The sizes of one sample's share of a value, so the first is usually 1."""
    return tuple(dim.scale if isinstance(dim, Sym) else dim for dim in value.shape)


def has_batch(value: Value) -> bool:
    """A value without one is computed from trainable weights alone. Every row holds all of it."""
    return known(value.shape) is None


def natural_view(shape: Sequence[int]) -> View:
    sizes = [shape[0] * math.prod(shape[1:2]), *shape[2:], 1, 1]
    return sizes[0], sizes[1], math.prod(sizes[2:])


def split_in_two(size: int) -> tuple[int, int] | None:
    """A height and a width, both above 1."""
    factors = (n for n in range(math.isqrt(size), 1, -1) if size % n == 0)
    return next(((n, size // n) for n in factors), None)


def spans_the_row(value: Value, axis: int) -> bool:
    return math.prod(row_shape(value)) == value.shape[axis]
