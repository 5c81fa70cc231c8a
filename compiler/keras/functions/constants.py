"""Functions that make constants, and that ask about shapes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.ir.types import Array, DType, broadcast_shapes, product
from kcc.compiler.keras.functions.arithmetic import cast
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import broadcast_to, reshape
from kcc.compiler.keras.functions.reductions import EPSILON
from kcc.compiler.keras.functions.table import CONSTANTS, apply, define
from kcc.compiler.keras.functions.values import (
    Complex,
    Shape,
    Sizes,
    dtype_of,
    integer,
    joined,
    number,
    refuse,
    shape_of,
    sizes,
)


def _sizes_of(c: Context, x: Any) -> Sizes:
    x = x.real if isinstance(x, Complex) else x
    if isinstance(x, Sizes):
        return Sizes(() if x.scalar else (len(x.dims),), ())
    return Sizes(c.array(x).shape, ()) if c.is_known(x) else shape_of(c.tensor(x))


def shape_tensor(c: Context, x: Any) -> Sizes | Array:
    shape = _sizes_of(c, x)
    return shape.part(shape.dims)


def shape_tuple(c: Context, x: Any) -> Shape:
    shape = _sizes_of(c, x)
    return Shape(n if isinstance(n, int) else shape.part([n], scalar=True) for n in shape.dims)


def _size(c: Context, x: Any) -> Sizes | Array:
    shape = _sizes_of(c, x)
    return shape.part([product(shape.dims)], scalar=True)


def dtype_name(c: Context, x: Any) -> str:
    if isinstance(x, Complex):
        return "complex64"
    return str(c.array(x).dtype.name if c.is_known(x) else c.tensor(x).type.dtype)


def full(c: Context, shape: Any, fill: Any, dtype: Any = None) -> Any:
    if sizes(shape).dims == (0, 2):  # the paddings of no axes, which tf.signal.frame joins on
        return np.zeros((0, 2), np.int32)
    return apply(c, broadcast_to, apply(c, cast, fill, dtype), shape)


def _filled(fill: float, c: Context, shape: Any, dtype: Any) -> Any:
    return full(c, shape, fill, dtype)


def full_like(c: Context, x: Any, fill: Any, dtype: Any = None) -> Any:
    return full(c, shape_tensor(c, x), fill, dtype_name(c, x) if dtype is None else dtype)


def _constant(c: Context, value: Any, dtype: Any, shape: Any = None) -> Any:
    data = apply(c, cast, value, dtype)
    if shape is None:
        return data
    return apply(c, reshape if _rank(c, data) else broadcast_to, data, shape)


def _backend_constant(c: Context, value: Any, dtype: Any, shape: Any = None) -> Any:
    return _constant(c, value, "float32" if dtype is None else dtype, shape)


def _variable(c: Context, value: Any, dtype: Any) -> Any:
    return _backend_constant(c, c.array(value), dtype)


def arange(c: Context, start: Any, stop: Any, step: Any, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if isinstance(stop, Sizes) and (number(start), number(step)) == (0, 1):
        ones = broadcast_to(c, 1.0, sizes(stop))
        return c.b.cast(c.b.positions(ones, 0), dtype_of(dtype, DType.INT32))
    first, last, stride = map(number, (start, stop, step))
    c.reserve([math.ceil((last - first) / stride)])
    whole = c.array([start, stop, step]).dtype.kind != "f"
    wanted = dtype_of(dtype, DType.INT32 if whole else DType.FLOAT32)
    return np.arange(first, last, stride).astype(wanted)


def _linspace(c: Context, start: Any, stop: Any, count: Any) -> Array:
    c.reserve([integer(count)])
    return np.linspace(number(start), number(stop), integer(count), dtype=np.float32)


def _eye(c: Context, rows: Any, columns: Any = None, dtype: Any = None) -> Array:
    shape = integer(rows), integer(rows if columns is None else columns)
    c.reserve(shape)
    return np.eye(*shape, dtype=dtype_of(dtype))


def _data_format(c: Context) -> str:
    if not c.semantics.spatial_backend:
        refuse("the default data format was a setting of the machine, and is not in the file")
    return "channels_last"


def _broadcast_shape(c: Context, first: Any, second: Any) -> Any:
    shapes = sizes(first), sizes(second)
    rank = max(len(shape.dims) for shape in shapes)
    padded = ((1,) * (rank - len(shape.dims)) + shape.dims for shape in shapes)
    return joined(shapes).part(broadcast_shapes(*padded))


def _rank(c: Context, x: Any) -> int:
    return len(_sizes_of(c, x).dims)


_define = partial(define, folds=False)
_define("tf.shape", "input * ~out_type ~name", shape_tensor)
_define("K.shape raw.Shape", "x * ~out_type", shape_tensor)
_define("K.int_shape ops.shape .get_shape", "x", shape_tuple)
_define("tf.size ops.size raw.Size", "input|x * ~out_type ~name", _size)
_define("tf.rank K.ndim ops.ndim", "input|x * ~name", _rank)
_define("K.dtype ops.dtype", "x", dtype_name)
_define("tf.broadcast_dynamic_shape", "shape_x shape_y", _broadcast_shape)
_define("K.is_sparse", "tensor", lambda c, x: False)
_define("K.epsilon keras.config.epsilon", "", lambda c: EPSILON)
_define("K.floatx keras.config.floatx", "", lambda c: "float32")
_define("K.image_data_format keras.config.image_data_format", "", _data_format)

_define("tf.constant", "value dtype=None shape=None ~name", _constant)
_define("K.constant", "value dtype=None shape=None ~name", _backend_constant)
_define("K.variable", "value dtype=None ~name", _variable)
_define("np.array np.asarray", "object dtype=None", _constant)
_define("np.float32 np.float64", "x", lambda c, x: _constant(c, x, "float32"))
_define("np.int32", "x", lambda c, x: _constant(c, x, "int32"))
_define("tf.fill raw.Fill", "dims value ~name", full)
_define("np.full", "shape fill_value dtype=None", full)
_define("ops.full", "shape fill_value dtype=None", lambda c, s, x, t: full(c, s, x, t or "float32"))
_define("ops.full_like", "x fill_value dtype=None", full_like)
for _name, _fill in (("zeros", 0.0), ("ones", 1.0)):
    _define(
        f"tf.{_name} K.{_name} ops.{_name} np.{_name}",
        "shape dtype=None ~name",
        partial(_filled, _fill),
    )
    _define(
        f"tf.{_name}_like K.{_name}_like ops.{_name}_like raw.{_name.title()}Like",
        "input|x|tensor dtype=None ~name ~optimize",
        lambda c, x, dtype, fill=_fill: full_like(c, x, fill, dtype),
    )
_define("tf.range raw.Range", "start limit=None delta=1 dtype=None ~name", arange)
_define("K.arange", "start stop=None step=1 dtype='int32'", arange)
_define("ops.arange np.arange", "start stop=None step=None dtype=None", arange)
_define("tf.linspace", "start stop num ~name", _linspace)
_define("ops.linspace np.linspace", "start stop num=50", _linspace)
_define("tf.eye tf.linalg.eye", "num_rows num_columns=None !batch_shape dtype=None ~name", _eye)
_define("K.eye", "size dtype=None ~name", lambda c, size, dtype: _eye(c, size, size, dtype))
_define("ops.eye np.eye", "N M=None !k=0 dtype=None", _eye)

CONSTANTS.update(
    {f"{module}.{n}": getattr(math, n) for module in ("np", "math") for n in ("pi", "e", "inf")}
)
CONSTANTS.update(dict.fromkeys(("np.newaxis", "tf.newaxis", "ops.newaxis")))
