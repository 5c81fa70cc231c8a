"""Elementwise functions: arithmetic, comparisons, selection and casts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.series import erfc, expm1, log1p, remainder
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.builders.integers import floor_divide
from kcc.compiler.keras.functions.context import Context, scalar
from kcc.compiler.keras.functions.table import Implementation, define
from kcc.compiler.keras.functions.values import (
    COMPLEX_TYPES,
    Complex,
    Sizes,
    are_sizes,
    combine_sizes,
    dtype_of,
    integer,
    is_complex,
    refuse,
    sizes,
    truth,
    type_name,
)
from kcc.compiler.ops.elementwise import COMPARISONS, LOGIC

_EXACT_ON_INTEGERS = ("abs", "neg", "sign")
LARGEST = 3.4028234e38
_ROUNDINGS = ("floor", "ceil", "round")


def unary(fn: str, c: Context, x: Any) -> Value:
    value = c.tensor(x)
    if fn == "not":
        return c.b.unary(fn, c.b.cast(value, DType.BOOL))
    if fn in ("abs", "neg") and value.type.dtype in (DType.INT32, DType.INT64):
        negated = c.b.minus(0, value)
        return negated if fn == "neg" else c.b.binary("max", value, negated)
    result = c.b.unary(fn, c.real(value))
    # Keras 3 gives floats for floor and ceil of integers, which TensorFlow does not take.
    return c.b.cast(result, value.type.dtype) if fn in (*_EXACT_ON_INTEGERS, "round") else result


def binary(fn: str, c: Context, x: Any, y: Any) -> Any:
    if are_sizes(x, y) and (result := combine_sizes(fn, sizes(x), sizes(y))) is not None:
        return result
    if fn in _COMPOSED:
        return _COMPOSED[fn](c, x, y)
    if fn in LOGIC:
        return c.b.binary(fn, *(c.b.cast(c.tensor(side), DType.BOOL) for side in (x, y)))
    least = DType.FLOAT32 if fn == "div" else DType.INT32 if fn in COMPARISONS else DType.BOOL
    left, right = c.promoted(x, y, least=least)
    if fn == "max" and scalar(y) == 0 and _is_real(left):
        return c.b.unary("relu", c.tensor(left))
    return c.b.binary(fn, left, right)


def _is_real(x: Any) -> bool:
    return bool((x.type.dtype if isinstance(x, Value) else x.dtype.name) == DType.FLOAT32)


def _in_floats(c: Context, x: Any, y: Any) -> tuple[Any, Any, DType]:
    """Two operands as floats, and the type that their result should have."""
    operands = c.promoted(x, y)
    dtype = next(side.type.dtype for side in operands if isinstance(side, Value))
    left, right = c.promoted(*operands, least=DType.FLOAT32)
    return left, right, dtype


def _power(c: Context, x: Any, y: Any) -> Value:
    left, right, dtype = _in_floats(c, x, y)
    if (exponent := scalar(y)) is None:
        result = c.b.binary("pow", left, right)
    elif exponent == 2:
        return square(c, c.promoted(x, y)[0])
    else:
        result = c.b.unary(
            "sqrt" if exponent == 0.5 else "power", left, exponent * (exponent != 0.5)
        )
    return result if dtype is DType.FLOAT32 else c.b.cast(c.b.unary("round", result), dtype)


def _floor_div(c: Context, x: Any, y: Any) -> Value:
    dividend = c.promoted(x, y)[0]
    if not _is_real(dividend) and (scalar(y) or 0) > 0:
        return floor_divide(c.b, c.tensor(dividend), int(y))
    left, right, dtype = _in_floats(c, x, y)
    return c.b.cast(c.b.unary("floor", c.b.divide(left, right)), dtype)


def _mod(c: Context, x: Any, y: Any) -> Any:
    is_exact = abs(math.frexp(scalar(y) or 0)[0]) == 0.5  # a product with a power of two
    if not is_exact and _is_real(c.promoted(x, y)[0]):
        return remainder(c.b, c.real(x), c.real(y))
    return binary("sub", c, x, binary("mul", c, _floor_div(c, x, y), y))


def _classic_div(c: Context, x: Any, y: Any) -> Any:
    """Python 2's `/`, which floors integers."""
    if are_sizes(x, y) or not any(map(_is_real, c.promoted(x, y))):
        return binary("floor_div", c, x, y)
    return binary("div", c, x, y)


def _divide_no_nan(c: Context, x: Any, y: Any) -> Value:
    divisor = c.real(y)
    zero = c.b.binary("equal", divisor, 0.0)
    return c.b.where(zero, 0.0, c.b.divide(c.real(x), c.b.where(zero, 1.0, divisor)))


def square(c: Context, x: Any) -> Value:
    value = c.tensor(x)
    return c.b.times(value, value)


_COMPOSED: dict[str, Implementation] = {
    "pow": _power,
    "floor_div": _floor_div,
    "mod": _mod,
    "classic_div": _classic_div,
    "divide_no_nan": _divide_no_nan,
    "squared_difference": lambda c, x, y: square(c, binary("sub", c, x, y)),
}


def clip(c: Context, x: Any, low: Any, high: Any) -> Value:
    value = c.tensor(x)
    bottom = -math.inf if low is None else scalar(low)
    top = math.inf if high is None else scalar(high)
    if bottom is not None and top is not None:
        if bottom > top:
            refuse("the bounds of a clip are in the wrong order")
        if _is_real(value):
            return c.b.unary("clip", value, bottom, top)
    value = value if high is None else binary("min", c, value, high)
    return value if low is None else c.tensor(binary("max", c, value, low))


def where(c: Context, condition: Any, yes: Any, no: Any) -> Value:
    if yes is None or no is None:
        refuse("`where` of a condition alone gives a result whose size depends on the data")
    return c.b.where(c.b.cast(c.tensor(condition), DType.BOOL), *c.promoted(yes, no))


def select_rows(c: Context, condition: Any, yes: Any, no: Any) -> Value:
    """TensorFlow 1's `where`, whose condition lines up with the first axes."""
    test = c.tensor(condition)
    missing = c.tensor(yes).rank - test.rank
    return where(c, c.b.reshape(test, (*test.shape, *(1,) * missing)), yes, no)


def tf_where(c: Context, condition: Any, yes: Any, no: Any) -> Value:
    if yes is not None and c.tensor(condition).rank == 1 < c.tensor(yes).rank:
        if c.semantics.tensorflow is None:
            refuse("TensorFlow 1 and 2 differ on `where` with a vector, and either may be meant")
        if c.semantics.tensorflow == 1:
            return select_rows(c, condition, yes, no)
    return where(c, condition, yes, no)


def _branch(x: Any) -> Any:
    return x() if callable(x) else x


def _switch(c: Context, condition: Any, yes: Any, no: Any) -> Value:
    choose = where if c.semantics.theano else select_rows
    return choose(c, condition, _branch(yes), _branch(no))


def _phase(c: Context, in_training: Any, otherwise: Any, training: Any) -> Any:
    c.training_effect = "a function that acts differently in training"
    return _branch(in_training if truth(training) else otherwise)


def _stop_gradient(c: Context, x: Any) -> Any:
    c.training_effect = "a stopped gradient"
    return x


def parts(c: Context, x: Any) -> tuple[Value, Value]:
    """The real and imaginary parts of any numbers."""
    if is_complex(x):
        return c.real(x.real), c.real(x.imaginary if isinstance(x, Complex) else x.imag)
    real = c.real(x)
    return real, c.b.broadcast(0.0, real.shape, [real])


def cast(c: Context, x: Any, dtype: Any) -> Value | Sizes | Complex:
    if is_complex(x) if dtype is None else type_name(dtype) in COMPLEX_TYPES:
        return Complex(*parts(c, x))
    x = x.real if is_complex(x) else x
    wanted = None if dtype is None else dtype_of(dtype)
    if are_sizes(x) and wanted in (None, DType.INT32, DType.INT64):
        return sizes(x)
    if wanted is None:
        return c.tensor(x)
    result = c.b.cast(c.tensor(x), wanted)
    c.casts[result] = "float64" if type_name(dtype) in ("float64", "double") else ""
    return result


def _round(c: Context, x: Any, decimals: Any) -> Value:
    if not integer(decimals):
        return unary("round", c, x)
    scale = 10.0 ** integer(decimals)
    rounded = c.b.divide(c.b.unary("round", c.b.times(c.real(x), scale)), scale)
    return c.b.cast(rounded, c.tensor(x).type.dtype)


def add_all(c: Context, items: Any) -> Value:
    total, *rest = c.tensors(items)
    for item in rest:
        total = c.b.plus(total, item)
    return total


def _log(base: float, c: Context, x: Any) -> Value:
    return c.b.times(unary("log", c, x), 1 / math.log(base))


UNARY: dict[str, Implementation] = {
    **{fn: partial(unary, fn) for fn in ("abs", "sign", "exp", "log", "sqrt", "erf", *_ROUNDINGS)},
    **{
        fn: partial(unary, fn) for fn in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal")
    },
    **{fn: partial(unary, fn) for fn in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "negative": partial(unary, "neg"),
    "logical_not": partial(unary, "not"),
    "square": square,
    "rsqrt": lambda c, x: c.b.unary("reciprocal", unary("sqrt", c, x)),
    "log1p": lambda c, x: log1p(c.b, c.real(x)),
    "expm1": lambda c, x: expm1(c.b, c.real(x)),
    "is_finite": lambda c, x: c.b.binary("less_equal", unary("abs", c, c.real(x)), LARGEST),
    "erfc": lambda c, x: erfc(c.b, c.real(x)),
}
BINARY = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
    "mod": "mod",
    "divide_no_nan": "divide_no_nan",
    **{fn: fn for fn in COMPARISONS},
    **{f"logical_{fn}": fn for fn in LOGIC},
}

for _name, _function in UNARY.items():
    define(f"tf.{_name}", "x ~name", _function)
    if _name not in ("round", "is_finite"):
        _arc = _name.startswith("a") and _name != "abs"
        define(f"ops.arc{_name[1:]}" if _arc else f"ops.{_name}", "x", _function)
for _name in ("abs", "sign", "exp", "log", "sin", "cos", "tanh", "square", "round"):
    define(f"K.{_name}", "x", UNARY[_name])
define("K.sqrt", "x", lambda c, x: c.b.unary("sqrt", c.b.unary("relu", c.real(x))))
define("tf.neg", "x ~name", UNARY["negative"])
define("tf.rint", "x ~name", UNARY["round"])
define("ops.isfinite", "x", UNARY["is_finite"])
define("ops.absolute", "x", UNARY["abs"])
define("ops.round", "x decimals=0", _round)
define("ops.log2", "x", partial(_log, 2))
define("ops.log10", "x", partial(_log, 10))
define("ops.exp2", "x", lambda c, x: c.b.unary("exp", c.b.times(c.real(x), math.log(2))))

for _name, _fn in BINARY.items():
    define(f"tf.{_name}", "x y ~name", partial(binary, _fn))
    define(f"ops.{_name}", "x1 x2", partial(binary, _fn))
for _name in ("maximum", "minimum", *COMPARISONS):
    define(f"K.{_name}", "x y", partial(binary, BINARY[_name]))
for _paths, _fn in (
    ("tf.__operators__.add", "add"),
    ("tf.sub", "sub"),
    ("tf.mul", "mul"),
    ("tf.truediv tf.realdiv", "div"),
    ("tf.div", "classic_div"),
    ("tf.div_no_nan", "divide_no_nan"),
    ("tf.floordiv tf.floor_div", "floor_div"),
    ("tf.floormod", "mod"),
    ("tf.pow", "pow"),
    ("tf.squared_difference", "squared_difference"),
):
    define(_paths, "x y ~name", partial(binary, _fn))
define("tf.__operators__.eq", "self other", partial(binary, "equal"))
define("tf.__operators__.ne", "self other", partial(binary, "not_equal"))
define("tf.scalar_mul", "scalar x ~name", partial(binary, "mul"))
define("tf.add_n", "inputs ~name", add_all)
define("ops.true_divide", "x1 x2", partial(binary, "div"))
define("ops.floor_divide", "x1 x2", partial(binary, "floor_div"))
define("ops.power", "x1 x2", _power)
define("K.pow", "x a", _power)

define("tf.clip_by_value", "t clip_value_min clip_value_max ~name", clip)
define("K.clip", "x min_value max_value", clip)
define("ops.clip", "x x_min x_max", clip)
define("tf.where", "condition x=None y=None ~name", tf_where)
define("tf.where_v2", "condition x=None y=None ~name", where)
define("ops.where", "condition x1=None x2=None", where)
define("K.switch", "condition then_expression else_expression", _switch, folds=False)
define("K.in_train_phase", "x alt training=None", _phase, folds=False)
define("K.in_test_phase", "x alt training=None", lambda c, x, y, t: _phase(c, y, x, t), folds=False)
define("tf.stop_gradient", "input ~name", _stop_gradient)
define("K.stop_gradient ops.stop_gradient", "variables|variable", _stop_gradient)
define("tf.identity K.identity ops.copy", "input|x ~name", lambda c, x: x)
define("tf.ensure_shape", "x ~shape ~name", lambda c, x: x)

define("tf.cast", "x dtype ~name", cast)
define("K.cast ops.cast .astype", "x dtype", cast)
define("K.cast_to_floatx tf.to_float", "x ~name", lambda c, x: cast(c, x, "float32"))
define("tf.to_int32", "x ~name", lambda c, x: cast(c, x, "int32"))
define("tf.convert_to_tensor", "value dtype=None * !dtype_hint ~name", cast)
define("ops.convert_to_tensor ops.array", "x dtype=None !sparse=False !ragged=False", cast)
