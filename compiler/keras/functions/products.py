"""Matrix products and contractions."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders.batch_dot import batch_dot
from kcc.compiler.keras.builders.einsum import einsum
from kcc.compiler.keras.functions.arithmetic import binary
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import swap_axes
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import integer, integers, is_number, refuse, text, truth


def _contract(c: Context, x: Value, y: Value, left: Sequence[int], right: Sequence[int]) -> Value:
    """Sums over pairs of axes."""
    first, second = string.ascii_lowercase[: x.rank], list(string.ascii_uppercase[: y.rank])
    for one, other in zip(c.axes(x, left), c.axes(y, right), strict=True):
        second[other] = first[one]
    result = "".join(n for n in (*first, *second) if (n in first) != (n in second))
    return einsum(c.b, f"{first},{''.join(second)}->{result}", x, y)


def _dot(c: Context, x: Any, y: Any) -> Any:
    left, right = c.tensors([x, y])
    if not left.rank or not right.rank:
        return binary("mul", c, left, right)
    return _contract(c, left, right, [-1], [max(right.rank - 2, 0)])


def matmul(c: Context, x: Any, y: Any, *transposed: Any) -> Value:
    """`transposed` alternates between flags for `x` and for `y`."""
    left, right = c.tensors([x, y])
    left = swap_axes(c, left) if any(map(truth, transposed[::2])) else left
    right = swap_axes(c, right) if any(map(truth, transposed[1::2])) else right
    if min(left.rank, right.rank) == 1 or (right.rank == 2 and right.is_constant):
        return c.tensor(_dot(c, left, right))
    return c.b.cast(c.b.matmul(c.real(left), c.real(right)), left.type.dtype)


def _tensordot(c: Context, x: Any, y: Any, axes: Any) -> Value:
    left, right = c.tensors([x, y])
    if is_number(axes):
        count = len(c.count(integer(axes)))
        axes = list(range(-count, 0)), list(range(count))
    first, second = axes
    return _contract(c, left, right, integers(first), integers(second))


def _batch_dot(c: Context, x: Any, y: Any, axes: Any) -> Value:
    left, right = c.real(x), c.real(y)
    pair = (left.rank - 1, max(right.rank - 2, 1)) if axes is None else integers(axes, 2)
    rule = c.semantics.batch_dot_rule
    if rule != "outer" or c.semantics.theano:  # these misread negative or missing `axes`
        negative = min(pair) < 0 and max(left.rank, right.rank) > 2
        if negative or (axes is None and right.rank == 2):
            refuse("versions of Keras differ on `batch_dot` with these ranks and axes")
    return batch_dot(c.b, left, right, pair, rule)


def _matvec(c: Context, matrix: Any, vector: Any, transposed: Any) -> Value:
    column = c.b.expand_dims(c.tensor(vector), -1)
    return c.b.squeeze(matmul(c, matrix, column, transposed, False), -1)


def _einsum(c: Context, equation: Any, *operands: Any) -> Value:
    return einsum(c.b, text(equation), *c.tensors(operands))


define(
    "tf.matmul tf.linalg.matmul",
    "a b transpose_a=False transpose_b=False adjoint_a=False adjoint_b=False ~a_is_sparse "
    "~b_is_sparse * !output_type ~grad_a ~grad_b ~name",
    matmul,
)
define("ops.matmul", "x1 x2", matmul)
define("K.dot", "x y", _dot)
define("ops.dot", "x1 x2", _dot)
define("K.batch_dot", "x y axes=None", _batch_dot)
define("tf.tensordot tf.linalg.tensordot", "a b axes ~name", _tensordot)
define("ops.tensordot", "x1 x2 axes=2", _tensordot)
define("tf.einsum tf.linalg.einsum", "equation *inputs ~optimize ~name", _einsum)
define("ops.einsum", "subscripts *operands", _einsum)
define("tf.linalg.matvec", "a b transpose_a=False * ~name", _matvec)
define("ops.inner", "x1 x2", lambda c, x, y: _tensordot(c, x, y, (-1, -1)))
define(
    "tf.nn.xw_plus_b",
    "x weights biases ~name",
    lambda c, x, kernel, bias: binary("add", c, matmul(c, x, kernel), bias),
)
