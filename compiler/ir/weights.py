"""Lazy constants: the shape is known now, and the data is read when somebody needs it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from kcc.compiler import limits
from kcc.compiler.errors import KccError, NoDataError, UnsupportedError, cause_of
from kcc.compiler.ir.types import Array

# A weight that takes more steps than this to compute is computed at once, which bounds recursion.
_MAX_PENDING_STEPS = 128
_PICKLED_SLOTS = ("name", "_origin", "parameter", "folded", "elided", "precision_sensitive")
_ANY_MOVE = ("rearrange",)


class Origin(Enum):
    """Where a weight's data comes from."""

    MODEL = "model"
    """A model's weight, or something computed from one. It may be absent, and is costly to read."""
    LITERAL = "literal"
    """A number or an array that a pass, a lowering or a program gave."""
    SYNTHETIC = "synthetic"
    """Structure that kcc built, such as zeros or a matrix that selects. It must stay exact."""


class Parameter(NamedTuple):
    """What training needs to know of a model's weight."""

    trainable: bool = True
    l1: float = 0.0
    l2: float = 0.0
    unsupported: str = ""
    """Anything else that changes its updates, such as "a MaxNorm constraint"."""
    constraint: str = ""
    """If that is a well-known constraint, a JSON object for a target that has it: the "class_name",
    the "rank" of the weight as the layer stores it, and the constraint's own settings."""


class Weight:
    """A constant tensor. Arithmetic on it is lazy too, so memory follows the largest tensor.

    Only a model's weight has a `parameter`. Moving elements about keeps it; any other
    computation loses it, and marks the result `folded` if training would have changed an operand.
    """

    __slots__ = (
        "_forms",
        "_origin",
        "_read",
        "_steps",
        "dtype",
        "elided",
        "folded",
        "move",
        "name",
        "parameter",
        "precision_sensitive",
        "recipe",
        "shape",
    )
    __array_ufunc__ = None  # makes `array * weight` lazy as well

    def __init__(
        self,
        shape: Sequence[int],
        read: Callable[[], Array],
        *,
        dtype: Any = np.float32,
        name: str = "",
        parameter: Parameter | None = None,
        origin: Origin = Origin.MODEL,
    ) -> None:
        self.shape = tuple(shape)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.name = name
        self.parameter = parameter
        self.folded = False
        self.elided = False
        """Whether it needs a constant that a graph's text left out, and that none may make up."""
        self.precision_sensitive = False
        """Whether a fold has made it, or what it is computed from, unfit for float16."""
        self.recipe: tuple[Callable[..., Array], tuple[Weight, ...]] | None = None
        """The function and the operands that it is computed from, for finding tied weights."""
        self.move: tuple[Any, ...] = ()
        """If its recipe only moves or converts elements, how; such as ("transpose", (1, 0))."""
        self._origin = origin
        self._read = read
        self._steps = 1
        self._forms: dict[Hashable, Weight] = {}

    @staticmethod
    def of(
        data: Any,
        dtype: Any = None,
        name: str = "",
        *,
        origin: Origin | None = None,
        trainable: bool = False,
    ) -> Weight:
        """A constant held in memory. Reals become float32.

        It is a literal, unless it is given a name, which makes it one of the model's weights.
        Training leaves it as it is, unless it is `trainable`.
        """
        array = np.array(data, dtype=dtype)
        if dtype is None and array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        array.flags.writeable = False
        origin = origin or (Origin.MODEL if name else Origin.LITERAL)
        weight = Weight(array.shape, lambda: array, dtype=array.dtype, name=name, origin=origin)
        weight.parameter = Parameter() if trainable else None
        return weight

    def with_data(self, data: Weight | Array) -> Weight:
        """One with the same name and way of training, but with other values, of any shape."""
        new = data if isinstance(data, Weight) else Weight.of(data, self.dtype)
        result = Weight(new.shape, new.read, dtype=self.dtype, name=self.name, origin=self._origin)
        result.parameter, result.folded, result.elided = self.parameter, self.folded, new.elided
        result.precision_sensitive, result._steps = self.precision_sensitive, new._steps
        return result

    @staticmethod
    def synthetic(
        shape: Sequence[int], make: Callable[[], Array], dtype: Any = np.float32
    ) -> Weight:
        """A constant that `make` builds on demand; refused if it is unreasonably large."""
        if math.prod(shape) > limits.MAX_SYNTHETIC_ELEMENTS:
            raise UnsupportedError(
                f"it would need a constant of shape {tuple(shape)}, past the limit of "
                f"{limits.MAX_SYNTHETIC_ELEMENTS:,} elements"
            )
        return Weight(shape, make, dtype=dtype, origin=Origin.SYNTHETIC)

    invented = synthetic

    @staticmethod
    def full(shape: int | Sequence[int], value: float) -> Weight:
        sizes = (shape,) if isinstance(shape, int) else tuple(shape)
        return Weight.synthetic(sizes, lambda: np.full(sizes, value, np.float32))

    @staticmethod
    def zeros(shape: int | Sequence[int]) -> Weight:
        return Weight.full(shape, 0.0)

    @staticmethod
    def ones(shape: int | Sequence[int]) -> Weight:
        return Weight.full(shape, 1.0)

    @staticmethod
    def compute(
        function: Callable[..., Array],
        shape: Sequence[int],
        *operands: Weight,
        dtype: Any = None,
    ) -> Weight:
        """`function(*data of operands)`, lazily. It must not change its arguments."""

        def read() -> Array:
            with np.errstate(all="ignore"):  # a NaN is reported by layer, not by NumPy
                return function(*(operand.read() for operand in operands))

        result = Weight(
            shape,
            read,
            dtype=operands[0].dtype if dtype is None else dtype,
            name=next((operand.name for operand in operands if operand.name), ""),
            origin=_origin_of_result(shape, operands),
        )
        result.folded = any(operand.folded or operand.trainable for operand in operands)
        result.elided = any(operand.elided for operand in operands)
        result.precision_sensitive = any(operand.precision_sensitive for operand in operands)
        result.recipe = (function, operands)
        result._steps = 1 + sum(operand._steps for operand in operands)
        if result._steps > _MAX_PENDING_STEPS:
            data = result.read()
            data.flags.writeable = False
            result._read, result._steps, result.recipe = lambda: data, 1, None
        return result

    def read(self) -> Array:
        """The data, which may be a view and must not be changed."""
        data = np.asarray(self._read(), dtype=self.dtype)
        if data.shape != self.shape:
            raise ValueError(f"weight {self.name!r} has shape {data.shape}, not {self.shape}")
        return data

    def cached(self) -> Weight:
        """Itself, keeping its data once read. For a vector that a pass and a writer both read."""
        self._read = functools.cache(self._read)
        return self

    def read_if_present(self) -> Array | KccError:
        """The data, or the error that says why the model has none. A damaged file still raises."""
        try:
            return self.read()
        except KccError as error:
            if cause_of(error, NoDataError) is None:
                raise
            return error

    @property
    def origin(self) -> Origin:
        return self._origin if self.parameter is None else Origin.MODEL

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self._origin = origin

    @property
    def sources(self) -> tuple[Weight, ...]:
        """The weights whose elements it only moves or converts, if that is how it was made."""
        return self.recipe[1] if self.recipe and self.move else ()

    def positions(self) -> Array:
        """Where each element is in its `sources`, when those are flattened and joined."""
        assert self.recipe and self.move
        function, sources = self.recipe
        ends = np.cumsum([source.size for source in sources])
        numbered = (
            np.arange(end - source.size, end).reshape(source.shape)
            for source, end in zip(sources, ends, strict=True)
        )
        return np.asarray(function(*numbered), np.int64)

    @staticmethod
    def gather(
        sources: Sequence[Weight], shape: Sequence[int], positions: Callable[[], Array]
    ) -> Weight:
        """The weight that has these `sources` and `positions`."""
        result = Weight.compute(lambda *arrays: _gather(positions(), *arrays), shape, *sources)
        result.move = _ANY_MOVE
        return result

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def trainable(self) -> bool:
        return self.parameter is not None and self.parameter.trainable

    def map(
        self,
        function: Callable[[Array], Array],
        shape: Sequence[int] | None = None,
        dtype: Any = None,
    ) -> Weight:
        """Any function of the data; the shape stays unless one is given."""
        return Weight.compute(function, self.shape if shape is None else shape, self, dtype=dtype)

    def rearranged(self, function: Callable[[Array], Array], shape: Sequence[int]) -> Weight:
        """Like `map`, for a function that only moves or selects elements, each at most once."""
        result = self.map(function, shape)
        result.parameter, result.folded = self.parameter, self.folded
        result.move = _ANY_MOVE
        return result

    def reshape(self, *shape: int) -> Weight:
        sizes = self._placeholder().reshape(shape).shape
        if sizes == self.shape:
            return self
        return self._form(("reshape", sizes), methodcaller("reshape", sizes), sizes)

    def transpose(self, *perm: int) -> Weight:
        if perm == tuple(range(len(self.shape))):
            return self
        shape = [self.shape[axis] for axis in perm]
        return self._form(("transpose", perm), methodcaller("transpose", perm), shape)

    def take(self, indices: Sequence[int] | Array, axis: int) -> Weight:
        order = np.asarray(indices, np.int64)
        shape = list(self.shape)
        shape[axis] = len(order)
        take = methodcaller("take", order, axis)
        if len(set(order.tolist())) < len(order):
            return self.map(take, shape)
        return self._form(("take", order.tobytes(), axis), take, shape)

    def __getitem__(self, index: Any) -> Weight:
        """Indexing by integers, slices and None."""
        return self._form(
            ("index", repr(index)), itemgetter(index), self._placeholder()[index].shape
        )

    def astype(self, dtype: Any) -> Weight:
        if np.dtype(dtype) == self.dtype:
            return self
        return self._form(("astype", np.dtype(dtype)), np.asarray, self.shape, dtype)

    def _form(
        self,
        key: tuple[Any, ...],
        function: Callable[[Array], Array],
        shape: Sequence[int],
        dtype: Any = None,
    ) -> Weight:
        """The same rearrangement is the same object, so that all who ask for it share one Load."""
        if key not in self._forms:
            form = self._forms[key] = self.rearranged(function, shape)
            form.dtype = self.dtype if dtype is None else np.dtype(dtype)
            form.move = key
        return self._forms[key]

    @staticmethod
    def concatenate(parts: Sequence[Weight], axis: int) -> Weight:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        result = Weight.compute(partial(_join, axis), shape, *parts)
        result.move = ("concatenate", axis)
        if all(part.parameter == parts[0].parameter and not part.folded for part in parts):
            result.parameter, result.folded = parts[0].parameter, False
        return result

    def _placeholder(self) -> Array:
        return np.broadcast_to(np.int8(0), self.shape)

    def _combine(self, function: Callable[[Array, Array], Array], other: Any) -> Weight:
        right = other if isinstance(other, Weight) else Weight.of(other, self.dtype)
        return Weight.compute(function, np.broadcast_shapes(self.shape, right.shape), self, right)

    def __add__(self, other: Weight | Array | float) -> Weight:
        return self._combine(np.add, other)

    def __sub__(self, other: Weight | Array | float) -> Weight:
        return self._combine(np.subtract, other)

    def __mul__(self, other: Weight | Array | float) -> Weight:
        return self._combine(np.multiply, other)

    def __truediv__(self, other: Weight | Array | float) -> Weight:
        return self._combine(np.divide, other)

    def __rsub__(self, other: Array | float) -> Weight:
        return self._combine(lambda a, b: b - a, other)

    def __rtruediv__(self, other: Array | float) -> Weight:
        return self._combine(lambda a, b: b / a, other)

    def __neg__(self) -> Weight:
        return self.map(np.negative)

    __radd__ = __add__
    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds its data in memory. A move stays a move, so shared weights stay tied."""
        state = (None, {slot: getattr(self, slot) for slot in _PICKLED_SLOTS})
        if not (self.recipe and self.move):
            return _from_data, (self.shape, self.dtype, self.read_if_present()), state
        function = self.recipe[0]
        if self.move == _ANY_MOVE:  # its function may be a closure
            function = partial(_gather, self.positions())
        ancestors = with_sources(self.sources)  # copied first, which keeps the recursion shallow
        recipe = (function, self.sources)
        return _from_move, (ancestors, self.shape, self.dtype, self.move, recipe), state

    def __repr__(self) -> str:
        return f"Weight({self.name!r}, {self.shape}, {self.dtype})"


def with_sources(
    weights: Iterable[Weight], follow: Callable[[Weight], bool] = lambda weight: True
) -> list[Weight]:
    """Each of the weights once, after its sources and theirs, as far as `follow` allows."""
    found: dict[Weight, None] = {}

    def visit(weight: Weight) -> None:
        if weight not in found:
            for source in weight.sources if follow(weight) else ():
                visit(source)
            found[weight] = None

    for weight in weights:
        visit(weight)
    return list(found)


def _join(axis: int, *arrays: Array) -> Array:
    return np.concatenate(arrays, axis)


def _gather(positions: Array, *arrays: Array) -> Array:
    return np.concatenate(arrays, None).take(positions)


def _from_data(shape: tuple[int, ...], dtype: Any, data: Array | KccError) -> Weight:
    def read() -> Array:
        if isinstance(data, KccError):
            raise data from NoDataError()
        data.flags.writeable = False
        return data

    return Weight(shape, read, dtype=dtype)


def _from_move(
    ancestors: list[Weight],
    shape: tuple[int, ...],
    dtype: Any,
    move: tuple[Any, ...],
    recipe: tuple[Callable[..., Array], tuple[Weight, ...]],
) -> Weight:
    function, sources = recipe
    result = Weight.compute(function, shape, *sources, dtype=dtype)
    result.move = move
    sources[0]._forms.setdefault(move, result)
    return result


def _origin_of_result(shape: Sequence[int], operands: Sequence[Weight]) -> Origin:
    """The model's if any operand is. Otherwise a kernel keeps its origin when it is scaled."""
    if any(operand.origin is Origin.MODEL for operand in operands):
        return Origin.MODEL
    largest = max(operands, key=lambda operand: operand.size, default=None)
    if largest is None or largest.size == 1 < math.prod(shape):  # filled, like `Weight.full`
        return Origin.SYNTHETIC
    return largest.origin
