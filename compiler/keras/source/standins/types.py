"""Shapes and element types, as the user's code sees them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


class TensorShape(tuple[Any, ...]):
    """Serves as Keras's tuple and as TensorFlow's class."""

    def as_list(self) -> list[Any]:
        return list(self)

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    @property
    def dims(self) -> list[Any]:
        return [Dimension(size) if isinstance(size, int) else size for size in self]

    def num_elements(self) -> int | None:
        return math.prod(self) if self.is_fully_defined() else None

    def is_fully_defined(self) -> bool:
        return all(isinstance(size, int) for size in self)

    def concatenate(self, other: Any) -> TensorShape:
        return TensorShape((*self, *([other] if isinstance(other, int) else other)))

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape((*other, *self))

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return TensorShape(part) if isinstance(key, slice) else part

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Dimension(int):
    """A size in TensorFlow 1."""

    @property
    def value(self) -> int:
        return int(self)


class ElementType(str):
    """Serves as Keras's name of a type and as TensorFlow's object."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)

    @property
    def base_dtype(self) -> ElementType:
        return self

    @property
    def as_numpy_dtype(self) -> Any:
        return np.dtype(str(self)).type

    @property
    def is_floating(self) -> bool:
        return "float" in self

    @property
    def is_integer(self) -> bool:
        return "int" in self

    @property
    def is_bool(self) -> bool:
        return self == "bool"

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        limits: Any = np.finfo if self.is_floating else np.iinfo
        return limits(str(self))
