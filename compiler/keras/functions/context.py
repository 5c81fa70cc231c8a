"""What a known function works with: the builder, the file's semantics, and a bound on its work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder, normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.ir.weights import Origin, Weight
from kcc.compiler.keras.functions.semantics import Semantics
from kcc.compiler.keras.functions.values import (
    Complex,
    Sizes,
    describe,
    expect_fixed,
    integers,
    is_number,
    refuse,
)

MAX_WORK = 1 << 26
"""The most work for one layer, counted in elements of the constants that it computes."""
MAX_ITEMS = 4096
"""The most items in a list that a function builds, and the most parts of a split."""
MAX_NESTING = 12

ITEM_COST, STEP_COST, NODE_COST = 32, 1024, 4096
_PROMOTION = (DType.BOOL, DType.UINT8, DType.INT32, DType.INT64, DType.FLOAT32)


class Context:
    def __init__(self, b: Builder, semantics: Semantics) -> None:
        self.b = b
        self.semantics = semantics
        self.training_effect = ""
        """A description of anything so far that would act differently in training."""
        self.python_2 = False
        self.defines: Mapping[str, object] = {}
        """The values that the user gives to globals."""
        self.calls = 0
        """How many functions have been given a tensor of the model."""
        self.casts: dict[Value, str] = {}
        """The Keras type of each cast's result, where the IR cannot show it.

        "float" stands for either float32 or float64.
        """
        self._work = 0

    def spend(self, work: int) -> None:
        self._work += max(work, 0)
        if self._work > MAX_WORK:
            refuse("it takes more steps, or computes larger constants, than kcc allows one layer")

    def count(self, items: int, made: int | None = None) -> range:
        """Charges for a list of `items` items, of which `made` are new. Returns `range(items)`."""
        if items > MAX_ITEMS:
            refuse(f"it builds a list of more than {MAX_ITEMS} items")
        self.spend((items if made is None else made) * ITEM_COST)
        return range(items)

    def reserve(self, shape: Sequence[int]) -> None:
        self.spend(4 * math.prod(max(size, 1) for size in shape))

    def leaves(self, x: Any, depth: int = 0) -> Iterator[Any]:
        """Everything inside nested containers, which may share parts or hold themselves."""
        if depth > MAX_NESTING:
            refuse("its lists are nested too deeply")
        if isinstance(x, slice | dict):
            x = (x.start, x.stop, x.step) if isinstance(x, slice) else list(x.values())
        if isinstance(x, list | tuple):
            self.spend((len(x) + 1) * ITEM_COST)
            for item in x:
                yield from self.leaves(item, depth + 1)
        else:
            self.spend(x.size if isinstance(x, np.ndarray) else 0)
            yield x

    def is_known(self, *items: Any) -> bool:
        """Whether none of these depends on the model's input."""
        found = [x.real if isinstance(x, Complex) else x for x in self.leaves(items)]
        return not any(isinstance(x, Value | Sizes) for x in found)

    def array(self, x: Any) -> Array:
        """A constant, in the element type that TensorFlow would give it."""
        for leaf in self.leaves(x):
            expect_fixed(leaf, "expected numbers, found")
            if not isinstance(leaf, int | float | np.ndarray):
                refuse(f"expected numbers, found {describe(leaf)}")
        array = np.asarray(x)
        if array.dtype.kind == "f":
            return array.astype(np.float32, copy=False)
        if array.dtype.kind not in "iub":
            refuse("a number is too large")
        if isinstance(x, np.ndarray) and array.dtype.name in _PROMOTION:
            return array
        narrow = array.astype(bool if array.dtype.kind == "b" else np.int32)
        return narrow if np.array_equal(narrow, array) else array.astype(np.int64)

    def tensor(self, x: Any) -> Value:
        if isinstance(x, Value):
            return x
        if isinstance(x, Sizes):
            return x.as_value(self.b)
        if isinstance(x, list | tuple) and not self.is_known(x):
            return self.b.stack(self.tensors(x), 0)
        array = self.array(x)
        if not array.size:
            refuse("a tensor is empty")
        return exact_constant(self.b, array)

    def real(self, x: Any) -> Value:
        return self.b.cast(self.tensor(x), DType.FLOAT32)

    def tensors(self, items: Any) -> list[Value]:
        """A list of tensors, in one element type."""
        if not isinstance(items, list | tuple) or not items:
            refuse(f"expected a list of tensors, found {describe(items)}")
        self.spend(len(items) * NODE_COST)
        return [
            x if isinstance(x, Value) else exact_constant(self.b, x) for x in self.promoted(*items)
        ]

    def promoted(self, *items: Any, least: DType = DType.BOOL) -> list[Value | Array]:
        """Operands in the widest of their types; at least one is a `Value`.

        A plain integer takes the type of the tensors, as in both TensorFlow and Keras 3.
        """
        operands = [self.array(x) if self.is_known(x) else self.tensor(x) for x in items]
        dtypes = [x.type.dtype if isinstance(x, Value) else DType(x.dtype.name) for x in operands]
        if any(isinstance(x, float) for x in items):
            self.casts |= {x: self.casts.get(x, "float") for x in operands if isinstance(x, Value)}
        if DType.UINT8 in dtypes:
            small = [isinstance(x, int) and 0 <= x < 256 for x in items]
            dtypes = [dtype for dtype, fits in zip(dtypes, small, strict=True) if not fits]
        dtype = max([least, *dtypes], key=_PROMOTION.index)
        result = [
            self.b.cast(x, dtype) if isinstance(x, Value) else x.astype(dtype) for x in operands
        ]
        if not any(isinstance(x, Value) for x in result):
            result[0] = self.tensor(result[0])
        return result

    def axes(self, x: Value, axis: Any) -> list[int]:
        """The axes that an argument names; None is all of them."""
        return [normal_axis(a, x.rank) for a in (range(x.rank) if axis is None else integers(axis))]

    def mark_training(self, result: Value) -> Value:
        if not self.training_effect:
            return result
        return self.b.add(ops.TrainingEffect(self.training_effect), result)


def exact_constant(b: Builder, array: Array) -> Value:
    """Numbers that are written in a model's code. They are no weights, and are never rounded."""
    return b.constant(Weight.of(array, origin=Origin.SYNTHETIC))


def scalar(x: Any) -> float | None:
    """The value as a number if it is a constant scalar, or else None."""
    return float(x) if is_number(x) else None
