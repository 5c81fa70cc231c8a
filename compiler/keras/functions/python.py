"""Python's operators, attributes and builtins, on plain values and on tensors."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.errors import MissingCodeError, UnknownNameError
from kcc.compiler.keras.functions import arithmetic, constants, indexing, movement
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.products import matmul
from kcc.compiler.keras.functions.reductions import REDUCTIONS, Top
from kcc.compiler.keras.functions.table import CONSTANTS, FUNCTIONS, apply, canonical, define, load
from kcc.compiler.keras.functions.values import (
    Method,
    Name,
    Shape,
    Sizes,
    describe,
    integer,
    is_number,
    is_tensor,
    number,
    refuse,
    truth,
)

MODULES = (
    *("tf", "tensorflow", "keras", "K", "backend", "activations", "np", "numpy", "math", "einops"),
)
"""The globals whose meaning is taken as certain; under Keras 3, `ops` is another."""
_PACKAGES = ("tensorflow", "keras", "tf_keras", "numpy", "math", "einops")

_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "+": ("add", operator.add),
    "-": ("sub", operator.sub),
    "*": ("mul", operator.mul),
    "/": ("div", operator.truediv),
    "//": ("floor_div", operator.floordiv),
    "div": ("classic_div", lambda a, b: a // b if isinstance(a + b, int) else a / b),
    "%": ("mod", operator.mod),
    "**": ("pow", lambda a, b: a**b if abs(b) <= 64 else math.pow(a, b)),
    "&": ("and", operator.and_),
    "|": ("or", operator.or_),
    "^": ("xor", operator.xor),
    "<": ("less", operator.lt),
    "<=": ("less_equal", operator.le),
    ">": ("greater", operator.gt),
    ">=": ("greater_equal", operator.ge),
    "==": ("equal", operator.eq),
    "!=": ("not_equal", operator.ne),
}


class Once:
    """An iterator, such as a generator expression, whose items are made when they are needed."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make: Callable[[], list[Any]] | None = make

    def drain(self) -> list[Any]:
        make, self._make = self._make, None
        if make is None:
            refuse("it goes through an iterator twice")
        return make()


def items(c: Context, x: Any) -> list[Any]:
    """What iterating over `x` gives."""
    if isinstance(x, Once):
        return x.drain()
    if is_tensor(x):
        return list(apply(c, movement.unstack, x))
    if not isinstance(x, list | tuple):
        refuse(f"cannot iterate over {describe(x)}")
    c.count(len(x))
    return list(x)


def global_name(c: Context, name: str) -> Any:
    if name in c.defines:
        return copy.deepcopy(c.defines[name])  # the function may append to a list
    load()
    known = name in MODULES or (name == "ops" and c.semantics.has_ops)
    if not known and ("." in name or name not in FUNCTIONS):
        raise MissingCodeError(
            f"{name!r} is a global of the program that saved the model, and is not in the file"
            f" (give it with --source FILE, or with --define {name}=VALUE)"
        )
    return Name(name)


def module(path: str, level: int) -> Name:
    """What an import statement names. Nothing is imported."""
    if level > 0 or path.partition(".")[0] not in _PACKAGES:
        raise UnknownNameError(f"it imports {path!r}, which kcc does not know")
    return Name(path)


def attribute(c: Context, x: Any, name: str) -> Any:
    if isinstance(x, Name):
        path = f"{x.path}.{name}"
        if len(path) > 200:
            refuse("a name is too long")
        return CONSTANTS.get(canonical(path)[0], Name(path))
    if is_tensor(x) and name in _TENSOR_ATTRIBUTES:
        return _TENSOR_ATTRIBUTES[name](c, x)
    if isinstance(x, Shape) and name in ("rank", "ndims"):
        return len(x)
    if isinstance(x, Top) and name in Top._fields:
        return x[Top._fields.index(name)]
    if name == "value" and isinstance(x, int | Sizes):  # a Dimension of TensorFlow 1
        return x
    receivers = {"as_list": isinstance(x, Shape), "append": isinstance(x, list)}
    if f".{name}" in FUNCTIONS and receivers.get(name, is_tensor(x)):
        return Method(f".{name}", x)
    return refuse(f"kcc does not know the attribute {name!r} of {describe(x)}")


def _shape_attribute(c: Context, x: Any) -> Any:
    symbolic = c.semantics.theano and not isinstance(x, np.ndarray)
    return constants.shape_tensor(c, x) if symbolic else constants.shape_tuple(c, x)


_TENSOR_ATTRIBUTES: dict[str, Callable[[Context, Any], Any]] = {
    "shape": _shape_attribute,
    "_keras_shape": constants.shape_tuple,
    "ndim": lambda c, x: len(constants.shape_tuple(c, x)),
    "dtype": constants.dtype_name,
    "T": lambda c, x: apply(c, movement.transpose, x),
}


def subscript(c: Context, x: Any, key: Any) -> Any:
    if is_tensor(x):
        if isinstance(key, list):
            refuse("a subscript is a list; use `gather` or `take` for that")
        return apply(c, indexing.subscript, x, key)
    if isinstance(x, dict) and isinstance(key, str):
        return x[key]
    if not isinstance(x, list | tuple):
        refuse(f"cannot index {describe(x)}")
    if not isinstance(key, slice):
        return x[integer(key)]
    c.count(len(x))
    part = x[indexing.fixed_slice(key)]
    return Shape(part) if isinstance(x, Shape) else part


def unary(c: Context, symbol: str, x: Any) -> Any:
    if symbol == "not ":
        return not truth(x)
    if isinstance(x, int | float):
        return ~integer(x) if symbol == "~" else -x if symbol == "-" else +x
    if not is_tensor(x) or (symbol == "~" and constants.dtype_name(c, x) != "bool"):
        refuse(f"cannot apply {symbol} to {describe(x)}")
    return (
        x
        if symbol == "+"
        else apply(c, partial(arithmetic.unary, "neg" if symbol == "-" else "not"), x)
    )


def binary(c: Context, symbol: str, x: Any, y: Any) -> Any:
    if symbol in ("is", "is not"):
        return _identical(x, y) == (symbol == "is")
    if symbol in ("in", "not in"):
        return any(truth(binary(c, "==", x, item)) for item in items(c, y)) == (symbol == "in")
    if symbol == "@":
        return apply(c, matmul, x, y)
    if symbol not in _OPERATORS:
        refuse(f"kcc does not know the operator {symbol}")
    fn, native = _OPERATORS[symbol]
    if is_tensor(x) or is_tensor(y):
        return _on_tensors(c, fn, x, y)
    if isinstance(x, int | float) and isinstance(y, int | float):
        return _bounded(native(x, y))
    if isinstance(x, int | float | complex) and isinstance(y, int | float | complex):
        return apply(c, partial(arithmetic.binary, fn), x, y)
    if symbol in ("==", "!="):
        if not all(isinstance(leaf, int | float | str | None) for leaf in c.leaves([x, y])):
            refuse("it compares values that are not known while compiling")
        return native(_as_lists(x), _as_lists(y))
    return _on_sequences(c, symbol, x, y)


def _as_lists(x: Any) -> Any:
    """A file does not keep tuples and lists apart."""
    return [_as_lists(item) for item in x] if isinstance(x, list | tuple) else x


def _identical(x: Any, y: Any) -> bool:
    if isinstance(x, Name) and isinstance(y, Name) and "." not in x.path + y.path:
        return x == y
    if isinstance(x, Sizes | Name) or not isinstance(y, bool | None):
        refuse("it tests the identity of something that is not known while compiling")
    return x is y


def _bounded(result: Any) -> int | float:
    if not isinstance(result, int | float) or (isinstance(result, int) and abs(result) >> 63):
        refuse("a number is too large, or not real")
    return result


def _on_tensors(c: Context, fn: str, x: Any, y: Any) -> Any:
    if fn in ("equal", "not_equal") and c.semantics.tensorflow != 2:
        refuse("before TensorFlow 2, == and != compared tensors as objects; use K.equal")
    if fn in ("and", "or", "xor") and {constants.dtype_name(c, side) for side in (x, y)} != {
        "bool"
    }:
        refuse("kcc has no bitwise operators")
    return apply(c, partial(arithmetic.binary, fn), x, y)


def _on_sequences(c: Context, symbol: str, x: Any, y: Any) -> Any:
    if symbol == "*" and isinstance(x, int):
        x, y = y, x
    if isinstance(x, list | tuple):
        kind = list if isinstance(x, list) else tuple
        if symbol == "+" and isinstance(y, list | tuple):
            c.count(len(x) + len(y))
            return kind([*x, *y])
        if symbol == "*" and isinstance(y, int):
            c.count(len(x) * y)
            return kind(x) * y
    return refuse(f"cannot apply {symbol} to {describe(x)} and {describe(y)}")


def _plain(x: Any) -> int | float:
    number(x)
    return _bounded(x.item() if isinstance(x, np.ndarray) else x)


def _scalar_function(function: Callable[..., Any], c: Context, *arguments: Any) -> Any:
    result = _bounded(function(*map(_plain, arguments)))
    return float(result) if c.python_2 else result


def _numpy_function(name: str, c: Context, x: Any) -> Any:
    if is_number(x):
        return float(getattr(np, name)(number(x)))
    return getattr(np, name)(c.array(x).astype(np.float32))


def _numpy_reduction(name: str, c: Context, x: Any) -> Any:
    if name == "prod" and not c.is_known(x):
        return REDUCTIONS[name](c, x, None, False)
    array = c.array(x)
    return getattr(np, name)(array, dtype=np.float64 if array.dtype.kind == "f" else None).item()


def _extreme(function: Callable[..., Any], c: Context, *arguments: Any) -> Any:
    return function(map(_plain, items(c, arguments[0]) if len(arguments) == 1 else arguments))


def _sum(c: Context, x: Any, total: Any) -> Any:
    if is_tensor(x):
        refuse("`sum` of a tensor may be Python's or the backend's; use K.sum")
    for item in items(c, x):
        starts = isinstance(total, int) and total == 0 and is_tensor(item)
        total = item if starts else binary(c, "+", total, item)
    return total


def _range(c: Context, *bounds: Any) -> list[int]:
    numbers = range(*map(integer, bounds))
    c.count(len(numbers))
    return list(numbers)


def _length(c: Context, x: Any) -> Any:
    return constants.shape_tuple(c, x)[0] if is_tensor(x) else len(x)


def _int(c: Context, x: Any) -> Any:
    return x if isinstance(x, Sizes) and x.scalar else _bounded(int(_plain(x)))


def _round(c: Context, x: Any) -> Any:
    if c.python_2:
        return math.copysign(math.floor(abs(number(x)) + 0.5), number(x))
    return _bounded(round(number(x)))


def _abs(c: Context, x: Any) -> Any:
    return abs(x) if isinstance(x, int | float) else apply(c, arithmetic.UNARY["abs"], x)


def _append(c: Context, x: list[Any], item: Any) -> None:
    c.count(len(x) + 1, made=1)
    x.append(item)


def _slice(c: Context, *bounds: Any) -> slice:
    return indexing.fixed_slice(slice(*bounds))


def _once(made: list[Any]) -> Once:
    return Once(lambda: made)


_define = partial(define, folds=False)
_define("abs", "x", _abs)
_define("len", "x", _length)
_define("int", "x", _int)
_define("float", "x", lambda c, x: float(x) if isinstance(x, str) else number(x))
_define("round", "x", _round)
_define("min", "*values", partial(_extreme, min))
_define("max", "*values", partial(_extreme, max))
_define("sum", "values start=0", _sum)
_define("range xrange", "*bounds", _range)
_define("slice", "*bounds", _slice)
_define("list .as_list", "values=()", items)
_define("tuple", "values=()", lambda c, x: tuple(items(c, x)))
_define("reversed", "values", lambda c, x: _once(items(c, x)[::-1]))
_define(
    "enumerate", "values start=0", lambda c, x, n: _once(list(enumerate(items(c, x), integer(n))))
)
_define("zip", "*values", lambda c, *xs: _once(list(zip(*(items(c, x) for x in xs), strict=False))))
_define(".append", "list item", _append)
for _name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "floor", "ceil"):
    _define(f"math.{_name}", "*numbers", partial(_scalar_function, getattr(math, _name)))
    _define(f"np.{_name}", "x", partial(_numpy_function, _name))
_define("math.pow", "x y", partial(_scalar_function, math.pow))
for _name in ("prod", "sum", "mean"):
    _define(f"np.{_name}", "a", partial(_numpy_reduction, _name))
