"""The tensor that the user's code computes with. Each operation is one of the Lambda table's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.errors import KccError, TypeRuleError
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array
from kcc.compiler.keras.functions import constants, python, table
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import Complex, Shape, Sizes, expect_fixed
from kcc.compiler.keras.model import leaves
from kcc.compiler.keras.source.script.unknown import (
    Unknown,
    find_unknown,
    is_symbolic,
    require_known,
)
from kcc.compiler.keras.source.standins.session import current, fail, refuse
from kcc.compiler.keras.source.standins.types import Dimension, ElementType, TensorShape

_BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_BINARY |= {"pow": "**", "matmul": "@", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_CONVERSIONS = (".cast", ".convert_to_tensor")
_UFUNCS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_UFUNCS |= {"floor_divide": "//", "remainder": "%", "matmul": "@", "less": "<", "greater": ">"}
_UFUNCS |= {"less_equal": "<=", "greater_equal": ">=", "equal": "==", "not_equal": "!="}


@dataclass(frozen=True)
class Operator:
    """One of Python's, by its symbol; "[]" is a subscript."""

    symbol: str

    def __call__(self, *operands: Any) -> Any:
        if symbolic := first_symbolic(operands):
            return symbolic[0].record_call(self, operands, {})
        return compute(self._apply, *operands)

    def _apply(self, c: Context, *operands: Any) -> Any:
        if self.symbol == "[]":
            return python.subscript(c, *operands)
        if len(operands) == 1:
            return python.unary(c, self.symbol, *operands)
        return python.binary(c, self.symbol, *operands)


class Operators:
    """Turns each of Python's operators into a call of an `Operator`."""

    def __getitem__(self, key: Any) -> Any:
        return Operator("[]")(self, key)

    def __hash__(self) -> int:
        return id(self)


def _forward(symbol: str) -> Callable[..., Any]:
    return lambda *operands: Operator(symbol)(*operands)


def _reflected(symbol: str) -> Callable[..., Any]:
    return lambda right, left: Operator(symbol)(left, right)


for _name, _symbol in (_BINARY | _COMPARISONS | _UNARY).items():
    setattr(Operators, f"__{_name}__", _forward(_symbol))
for _name, _symbol in _BINARY.items():
    setattr(Operators, f"__r{_name}__", _reflected(_symbol))


class Tensor(Operators):
    """Holds a `Value`, an array if it is known while compiling, or sizes that only a run tells."""

    def __init__(self, held: Any, mask: Tensor | None = None) -> None:
        self._held = held
        self._keras_mask = mask

    def held(self, c: Context) -> Any:
        held = self._held
        sources = held.sources if isinstance(held, Sizes) else [held]
        if any(isinstance(x, Value) and x.node.graph is not c.b.graph for x in sources):
            refuse(
                "it uses a tensor that was made outside this call, from random numbers, the first "
                "values of weights or an earlier input, and that the file does not hold"
            )
        return held

    @property
    def shape(self) -> TensorShape:
        """As in eager execution, where every size has a value."""
        shape: TensorShape = compute(constants.shape_tuple, self)
        return shape

    _keras_shape = shape

    @property
    def static_shape(self) -> TensorShape:
        return TensorShape(size if isinstance(size, int) else None for size in self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> ElementType:
        return ElementType(compute(constants.dtype_name, self))

    @property
    def T(self) -> Any:
        return call_function("ops.transpose", self)

    def set_shape(self, shape: Any) -> None:
        """It tells TensorFlow what kcc knows already."""

    def numpy(self) -> Array:
        return self._known("its Python code needs the value of")

    def __getattr__(self, name: str) -> Any:
        table.load()
        if name == "value" and isinstance(self._held, Sizes):  # a Dimension of TensorFlow 1
            return self
        if f".{name}" not in table.FUNCTIONS or name in ("append", "as_list"):
            raise AttributeError(f"kcc does not know the attribute {name!r} of a tensor")
        return partial(call_function, f".{name}", self)

    def __repr__(self) -> str:
        return "<tensor>"

    def __abs__(self) -> Any:
        return call_function("tf.abs", self)

    def __eq__(self, other: Any) -> Any:
        return self._equality("==", other)

    def __ne__(self, other: Any) -> Any:
        return self._equality("!=", other)

    __hash__ = Operators.__hash__

    def __bool__(self) -> bool:
        if self._dynamic_size():
            return True
        return bool(self._known("a branch depends on the value of"))

    def __index__(self) -> int:
        return operator.index(self._known("its Python code needs the value of"))

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return iter([self[position] for position in range(len(self))])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if ufunc.__name__ in _UFUNCS and method == "__call__" and not keywords:
            return Operator(_UFUNCS[ufunc.__name__])(*operands)
        arrays = [x.numpy() if isinstance(x, Tensor) else x for x in operands]
        return getattr(ufunc, method)(*arrays, **keywords)

    def _dynamic_size(self) -> Any:
        held = self._held
        return held.dims if isinstance(held, Sizes) and held.scalar else None

    def _equality(self, symbol: str, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return symbol == "!="
        size = self._dynamic_size()
        if size and isinstance(other, Tensor) and size == other._dynamic_size():
            return symbol == "=="
        return Operator(symbol)(self, other)

    def _known(self, what: str) -> Array:
        held = self.held(current().context())
        if isinstance(held, np.ndarray):
            return held
        compute(lambda c: expect_fixed(held, what))
        return refuse(f"{what} a tensor, which only a run can tell")


def first_symbolic(structure: Any) -> list[Any]:
    """The first tensor, if any, of a functional model that is being put together."""
    return [x for x in leaves(structure) if is_symbolic(x)][:1]


def tensors_in(structure: Any) -> list[Tensor]:
    return [x for x in leaves(plain(structure)) if isinstance(x, Tensor)]


def plain(x: Any) -> Any:
    """With each subclass of a list, a tuple or a dict as its base."""
    if isinstance(x, dict):
        return {key: plain(item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(plain, x))
    return x


def call_function(path: str, /, *args: Any, **kwargs: Any) -> Any:
    def call(c: Context, *given: Any) -> Any:
        current().wide_constants.see(path, given)
        return table.call(c, path, *given)

    result = compute(call, args, kwargs)
    if path.endswith(_CONVERSIONS) and args and type(args[0]) is type(result) is Tensor:
        wanted = args[1] if len(args) > 1 else kwargs.get("dtype")
        if wanted is None or (isinstance(wanted, str) and wanted == args[0].dtype):
            return args[0]  # as in Keras, where it thereby keeps its mask
    return result


def compute(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(context, *arguments)` with all values as the table has them."""
    session = current()
    if (unknown := find_unknown(arguments)) is not None:
        return Unknown(unknown.__origin__)
    c = session.context()
    try:
        result = function(c, *unwrap(c, arguments))
    except (KccError, TypeRuleError) as error:
        fail(error)
    if c.training_effect:
        session.acts_in_training(c.training_effect)
    return wrap(result)


def unwrap(c: Context, x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.held(c)
    if isinstance(x, Unknown):
        require_known(x, "an argument")
    if isinstance(x, dict):
        return {key: unwrap(c, item) for key, item in x.items()}
    if isinstance(x, list | tuple | range) and not isinstance(x, Complex):
        items = [unwrap(c, item) for item in x]
        return tuple(items) if isinstance(x, tuple) else items
    if isinstance(x, slice):
        return slice(*unwrap(c, (x.start, x.stop, x.step)))
    if isinstance(x, np.generic):
        return x.item()
    if isinstance(x, np.dtype) or (isinstance(x, type) and issubclass(x, np.generic)):
        return np.dtype(x).name
    if x is float or x is int or x is bool:
        return {float: "float32", int: "int32", bool: "bool"}[x]
    if isinstance(x, ElementType | Dimension):
        return str(x) if isinstance(x, str) else int(x)
    if callable(x):
        return lambda *given, **named: unwrap(c, x(*wrap(given), **wrap(named)))
    return x


def wrap(x: Any) -> Any:
    if isinstance(x, Value | Sizes | np.ndarray | Complex):
        return Tensor(x)
    if isinstance(x, Shape):
        old = current().context().semantics.tensorflow != 2
        return TensorShape(Dimension(n) if old and isinstance(n, int) else wrap(n) for n in x)
    if isinstance(x, dict):
        return {key: wrap(item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        items = map(wrap, x)
        return type(x)(*items) if hasattr(x, "_fields") else type(x)(items)
    return x
