"""Functions that combine or rank elements along axes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, product, static
from kcc.compiler.keras.functions.arithmetic import LARGEST, square
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import Implementation, define
from kcc.compiler.keras.functions.values import (
    MAX_RANK,
    are_sizes,
    describe,
    dtype_of,
    integer,
    integers,
    number,
    refuse,
    sizes,
    truth,
)

EPSILON = 1e-7


class Top(NamedTuple):
    values: Value
    indices: Value


def _plain(fn: str, c: Context, x: Any, axis: Any, keepdims: Any) -> Any:
    whole = axis is None or integers(axis) in ((0,), (-1,))
    if fn == "prod" and whole and are_sizes(x) and len(sizes(x).dims) <= MAX_RANK:
        return sizes(x).part([product(sizes(x).dims)], scalar=not truth(keepdims))
    value = c.tensor(x)
    dtype = value.type.dtype
    if fn in ("sum", "prod") and dtype is DType.UINT8:
        refuse("frameworks differ on when a sum of uint8 overflows; cast it first")
    result = c.b.reduce(fn, c.real(value), c.axes(value, axis), truth(keepdims))
    if fn == "mean":
        return result
    return c.b.cast(result, DType.INT32 if dtype is DType.BOOL and fn in ("sum", "prod") else dtype)


def _tf_mean(c: Context, x: Any, axis: Any, keepdims: Any) -> Any:
    if c.tensor(x).type.dtype not in (DType.FLOAT32, DType.BOOL):
        refuse("frameworks differ on the mean of integers; cast them first")
    return _plain("mean", c, x, axis, keepdims)


def _logical(fn: str, c: Context, x: Any, axis: Any, keepdims: Any) -> Any:
    return _plain(fn, c, c.b.cast(c.tensor(x), DType.BOOL), axis, keepdims)


def _variance(c: Context, x: Any, axis: Any, keepdims: Any) -> Any:
    value = c.real(x)
    deviation = c.b.minus(value, _plain("mean", c, value, axis, True))
    return _plain("mean", c, square(c, deviation), axis, keepdims)


def _std(c: Context, x: Any, axis: Any, keepdims: Any) -> Value:
    return c.b.unary("sqrt", _variance(c, x, axis, keepdims))


def _moments(c: Context, x: Any, axes: Any, keepdims: Any) -> tuple[Value, Value]:
    return _plain("mean", c, x, axes, keepdims), _variance(c, x, axes, keepdims)


def _logsumexp(c: Context, x: Any, axis: Any, keepdims: Any) -> Value:
    value = c.real(x)
    # Logits that are all -inf, as under a mask, must not have -inf taken from them.
    top = c.b.unary("clip", _plain("max", c, value, axis, True), -LARGEST, LARGEST)
    total = _plain("sum", c, c.b.unary("exp", c.b.minus(value, top)), axis, True)
    result = c.b.plus(c.b.unary("log", total), top)
    return result if truth(keepdims) else c.b.squeeze(result, *c.axes(value, axis))


def _vector_norm(c: Context, x: Value, order: Any, axis: Any, keepdims: Any) -> Value:
    power = 2 if order in (None, "euclidean", "fro") else number(order)
    if power == 2:
        return c.b.unary("sqrt", _plain("sum", c, square(c, x), axis, keepdims))
    size = c.b.unary("abs", x)
    if power in (1, math.inf):
        return c.tensor(_plain("sum" if power == 1 else "max", c, size, axis, keepdims))
    if not power > 0:
        refuse(f"kcc has no norm of order {describe(order)}")
    total = _plain("sum", c, c.b.unary("power", size, power), axis, keepdims)
    return c.b.unary("power", total, 1 / power)


def _norm(flattens: bool, c: Context, x: Any, order: Any, axis: Any, keepdims: Any) -> Value:
    value = c.real(x)
    of_matrices = len(c.axes(value, axis)) > 1 and not (flattens and axis is None)
    if of_matrices and order not in (None, "euclidean", "fro"):
        refuse("of the matrix norms, kcc has only the Frobenius norm")
    return _vector_norm(c, value, order, axis, keepdims)


def _l2_normalize(c: Context, x: Any, axis: Any, epsilon: Any) -> Value:
    value = c.real(x)
    total = _plain("sum", c, square(c, value), axis, True)
    floored = c.b.binary("max", total, number(epsilon)) if number(epsilon) else total
    return c.b.divide(value, c.b.unary("sqrt", floored))


def _normalize(c: Context, x: Any, axis: Any, order: Any, epsilon: Any) -> Value:
    least = EPSILON if epsilon is None else number(epsilon)
    if integer(order) == 2:
        return _l2_normalize(c, x, axis, least * least)
    value = c.real(x)
    return c.b.divide(value, c.b.binary("max", _norm(False, c, value, order, axis, True), least))


def _with_norm(c: Context, x: Any, order: Any, axis: Any) -> tuple[Value, Value]:
    norm = _norm(True, c, x, order, axis, True)
    return c.b.divide(c.real(x), norm), norm


def _euclidean_norm(c: Context, x: Any, axis: Any, keepdims: Any) -> Value:
    return c.b.cast(_vector_norm(c, c.real(x), 2, axis, keepdims), c.tensor(x).type.dtype)


def _distances(c: Context, x: Any, y: Any) -> Value:
    """Between each row of `x` and each of `y`. The usual product would cancel for near rows."""
    apart = c.b.minus(c.b.expand_dims(c.real(x), -2), c.b.expand_dims(c.real(y), -3))
    return _vector_norm(c, apart, 2, -1, False)


def _spread(c: Context, x: Any, axis: Any, keepdims: Any) -> Value:
    return c.b.minus(*(_plain(fn, c, x, axis, keepdims) for fn in ("max", "min")))


def _clip_by_norm(c: Context, x: Any, most: Any, axes: Any) -> Value:
    value, limit = c.real(x), c.real(most)
    norm = _vector_norm(c, value, 2, axes, True)
    return c.b.divide(c.b.times(value, limit), c.b.binary("max", norm, limit))


def standardize_images(c: Context, image: Any) -> Value:
    value, axes = c.real(image), (-3, -2, -1)
    least = 1 / math.sqrt(math.prod(static(value.shape[-3:])))
    spread = c.b.binary("max", _std(c, value, axes, True), least)
    return c.b.divide(c.b.minus(value, _plain("mean", c, value, axes, True)), spread)


def _along(c: Context, x: Any, axis: Any) -> tuple[Value, int]:
    """A tensor and one of its axes; None flattens it."""
    value = c.tensor(x)
    if axis is None:
        return c.b.reshape(value, [-1]), 0
    return value, normal_axis(integer(axis), value.rank)


def _position(fn: str, c: Context, x: Any, axis: Any, keepdims: Any, dtype: DType) -> Value:
    value, along = _along(c, x, axis)
    index = c.b.cast(c.b.add(ops.ArgReduce(fn, along), c.real(value)), dtype)
    return c.b.with_rank(index, c.tensor(x).rank) if truth(keepdims) else c.b.squeeze(index, along)


def tf_position(fn: str, c: Context, x: Any, axis: Any, dtype: Any = None) -> Value:
    return _position(fn, c, x, 0 if axis is None else axis, False, dtype_of(dtype, DType.INT64))


def cumsum(c: Context, x: Any, axis: Any, exclusive: Any = False, reverse: Any = False) -> Value:
    value, along = _along(c, x, axis)
    if value.type.dtype is DType.UINT8:
        refuse("frameworks differ on when a sum of uint8 overflows; cast it first")
    steps = c.b.reverse(c.real(value), along) if truth(reverse) else c.real(value)
    if truth(exclusive):
        shifted = c.b.pad(steps, [(int(a == along), 0) for a in range(value.rank)])
        steps = c.b.slice(shifted, along, 0, -1)
    total = c.b.add(ops.CumSum(along), steps)
    total = c.b.reverse(total, along) if truth(reverse) else total
    return c.b.cast(total, DType.INT32 if value.type.dtype is DType.BOOL else value.type.dtype)


def top_k(c: Context, x: Any, k: Any) -> Top:
    value = c.tensor(x)
    values, indices = c.b.add_node(ops.TopK(integer(k)), c.real(value)).results
    return Top(c.b.cast(values, value.type.dtype), indices)


def _argsort(c: Context, x: Any, axis: Any, direction: Any = "ASCENDING") -> Value:
    value, along = _along(c, x, axis)
    rows = c.b.move_axis(c.real(value), along, -1)
    if {"ASCENDING": True, "DESCENDING": False}[direction]:
        rows = c.b.unary("neg", rows)
    return c.b.move_axis(top_k(c, rows, static(rows.shape[-1:])[0]).indices, -1, along)


def _median(c: Context, x: Any, axis: Any, keepdims: Any) -> Value:
    value, along = _along(c, c.real(x), axis)
    (size,) = static([value.shape[along]])
    middle = c.b.slice(_sort(c, value, along), along, (size - 1) // 2, size // 2 + 1)
    result = c.b.reduce("mean", middle, [along], truth(keepdims))
    return c.b.with_rank(result, c.tensor(x).rank) if truth(keepdims) else result


def _cumprod(c: Context, x: Any, axis: Any, exclusive: Any = False, reverse: Any = False) -> Value:
    """Each round doubles the number of factors that an element holds."""
    value, along = _along(c, x, axis)
    (size,) = static([value.shape[along]])

    def delayed(steps: Value, by: int) -> Value:
        pads = [(by * (a == along), 0) for a in range(value.rank)]
        return c.b.slice(c.b.pad(steps, pads, value=1.0), along, 0, size)

    total = c.b.reverse(c.real(value), along) if truth(reverse) else c.real(value)
    total = delayed(total, 1) if truth(exclusive) else total
    for power in range((size - 1).bit_length()):
        total = c.b.times(total, delayed(total, 1 << power))
    total = c.b.reverse(total, along) if truth(reverse) else total
    return c.b.cast(total, DType.INT32 if value.type.dtype is DType.BOOL else value.type.dtype)


def _count_nonzero(c: Context, x: Any, axis: Any, keepdims: Any, dtype: Any) -> Value:
    count = _plain("sum", c, c.b.cast(c.tensor(x), DType.BOOL), axis, keepdims)
    return c.b.cast(count, dtype_of(dtype))


def diff(c: Context, x: Any, order: Any, axis: Any) -> Value:
    value, along = _along(c, x, axis)
    for _ in c.count(integer(order)):
        value = c.b.minus(c.b.slice(value, along, 1, None), c.b.slice(value, along, 0, -1))
    return value


def _sort(c: Context, x: Any, axis: Any, direction: Any = "ASCENDING") -> Value:
    value, along = _along(c, x, axis)
    rows = c.b.move_axis(value, along, -1)
    ordered = top_k(c, rows, static(rows.shape[-1:])[0]).values
    if {"ASCENDING": True, "DESCENDING": False}[direction]:
        ordered = c.b.reverse(ordered, -1)
    return c.b.move_axis(ordered, -1, along)


REDUCTIONS: dict[str, Implementation] = {
    **{fn: partial(_plain, fn) for fn in ("sum", "max", "min", "prod")},
    "mean": _tf_mean,
    "any": partial(_logical, "max"),
    "all": partial(_logical, "min"),
    "logsumexp": _logsumexp,
    "std": _std,
    "var": _variance,
}
_TF = "input_tensor axis|reduction_indices=None keepdims|keep_dims=False ~name"
_KERAS = "x axis=None keepdims=False"

for _name, _function in REDUCTIONS.items():
    define("tf.reduce_variance" if _name == "var" else f"tf.reduce_{_name}", _TF, _function)
    define(f"K.{_name}", _KERAS, _function)
    _extra = {"max": " !initial", "min": " !initial", "prod": " !dtype"}.get(_name, "")
    define(
        f"ops.{_name}", _KERAS + _extra, partial(_plain, "mean") if _name == "mean" else _function
    )
for _name in ("max", "min"):
    define(f"ops.a{_name}", _KERAS, REDUCTIONS[_name])
    define(
        f"tf.arg{_name}",
        "input axis|dimension=None * output_type=None ~name",
        partial(tf_position, _name),
    )
    define(f"K.arg{_name}", "x axis=-1", partial(tf_position, _name))
    define(f"ops.arg{_name}", _KERAS, partial(_position, _name, dtype=DType.INT32))
define(".sum", "x axis=None * keepdims=False", REDUCTIONS["sum"])
define(".mean", "x axis=None * keepdims=False", _tf_mean)
define("ops.average", "x axis=None !weights", lambda c, x, axis: _plain("mean", c, x, axis, False))
define("tf.nn.moments", "x axes !shift * keepdims|keep_dims=False ~name", _moments)
define("ops.moments", "x axes keepdims=False ~synchronized", _moments)
define(
    "tf.norm tf.linalg.norm",
    "tensor ord='euclidean' axis=None keepdims|keep_dims=None ~name",
    partial(_norm, True),
)
define("ops.norm ops.linalg.norm", "x ord=None axis=None keepdims=False", partial(_norm, False))
define(
    "tf.l2_normalize tf.nn.l2_normalize tf.linalg.l2_normalize",
    "x axis|dim=None epsilon=1e-12 ~name",
    _l2_normalize,
)
define(
    "K.l2_normalize",
    "x axis=None",
    lambda c, x, axis: _l2_normalize(c, x, axis, c.semantics.l2_epsilon),
)
define("tf.linalg.normalize", "tensor ord='euclidean' axis=None ~name", _with_norm)
define("tf.reduce_euclidean_norm raw.EuclideanNorm", _TF, _euclidean_norm)
define("ops.cdist", "x y", _distances)
define("ops.ptp", _KERAS, _spread)
define("tf.clip_by_norm", "t clip_norm axes=None ~name", _clip_by_norm)
define("ops.normalize", "x axis=-1 order=2 epsilon=None", _normalize)
define("tf.image.per_image_standardization", "image", standardize_images)
define("tf.cumsum", "x axis=0 exclusive=False reverse=False ~name", cumsum)
define("K.cumsum", "x axis=0", cumsum)
define("ops.cumsum", "x axis=None !dtype", cumsum)
define("tf.top_k tf.nn.top_k", "input k=1 !sorted=True * !index_type='int32' ~name", top_k)
define("ops.top_k", "x k !sorted=True ~is_stable", top_k)
define("tf.sort", "values axis=-1 direction='ASCENDING' ~name", _sort)
define("ops.sort", "x axis=-1", _sort)
define("tf.argsort", "values axis=-1 direction='ASCENDING' ~stable ~name", _argsort)
define("ops.argsort", "x axis=-1", _argsort)
define("ops.median", _KERAS, _median)
define("tf.cumprod", "x axis=0 exclusive=False reverse=False ~name", _cumprod)
define("K.cumprod", "x axis=0", _cumprod)
define("ops.cumprod", "x axis=None !dtype", _cumprod)
define("tf.count_nonzero", "input axis=None keepdims=False dtype='int64' ~name", _count_nonzero)
define("ops.count_nonzero", "x axis=None", lambda c, x, a: _count_nonzero(c, x, a, False, "int32"))
define("ops.diff", "a n=1 axis=-1", diff)
