"""Functions that reshape, join, split, repeat and pad."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Sym, expect, product, static
from kcc.compiler.keras.functions.context import NODE_COST, Context
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import (
    Complex,
    are_sizes,
    expect_rank,
    integer,
    integers,
    is_number,
    joined,
    number,
    refuse,
    sizes,
    text,
    truth,
)


def reshape(c: Context, x: Any, shape: Any) -> Value:
    wanted = sizes(shape)
    expect_rank(len(wanted.dims))
    expect(wanted.dims.count(-1) <= 1, "a shape has more than one -1")
    expect(all(isinstance(n, Sym) or n > 0 or n == -1 for n in wanted.dims), "a size is below 1")
    return c.b.reshape(c.tensor(x), wanted.dims, wanted.sources)


def _batch_flatten(c: Context, x: Any) -> Value:
    value = c.tensor(x)
    return value if value.rank == 2 else c.b.add(ops.Flatten(), value)


def expand_dims(c: Context, x: Any, axis: Any) -> Any:
    if are_sizes(x) and sizes(x).scalar:
        return sizes([x])
    value, axes = c.tensor(x), integers(axis)
    rank = value.rank + len(axes)
    expect_rank(rank)
    shape = list(value.shape)
    for position in sorted(normal_axis(a, rank) for a in axes):
        shape.insert(position, 1)
    return c.b.reshape(value, shape)


def squeeze(c: Context, x: Any, axis: Any) -> Value:
    value = c.tensor(x)
    if axis is None or not integers(axis):
        # The batch axis is kept, as Keras keeps it for any batch of more than one sample.
        axis = [a for a, size in enumerate(value.shape) if size == 1]
        static(value.shape[1:])
    for a in c.axes(value, axis):
        expect(value.shape[a] == 1, f"cannot squeeze axis {a} of {value.shape}")
    return c.b.squeeze(value, *integers(axis))


def transpose(c: Context, x: Any, perm: Any = None) -> Value:
    value = c.tensor(x)
    return c.b.transpose(value, range(value.rank)[::-1] if perm is None else integers(perm))


def _dimshuffle(c: Context, x: Any, *pattern: Any) -> Any:
    """Theano's transpose, in which "x" is a new axis and an axis left out is dropped."""
    order = pattern[0] if len(pattern) == 1 and not is_number(pattern[0]) else pattern
    value, kept = c.tensor(x), [integer(a) for a in order if not isinstance(a, str)]
    dropped = [a for a in range(value.rank) if a not in kept]
    value = transpose(c, value, kept + dropped)
    value = squeeze(c, value, list(range(len(kept), value.rank))) if dropped else value
    return expand_dims(c, value, [i for i, a in enumerate(order) if isinstance(a, str)])


def conjugate(c: Context, x: Any) -> Any:
    if not isinstance(x, Complex):
        return c.tensor(x)
    return Complex(c.real(x.real), c.b.unary("neg", c.real(x.imaginary)))


def _tf_transpose(c: Context, x: Any, perm: Any, conjugates: Any) -> Any:
    if not isinstance(x, Complex):
        return transpose(c, x, perm)
    z = conjugate(c, x) if truth(conjugates) else x
    return Complex(transpose(c, z.real, perm), transpose(c, z.imaginary, perm))


def swap_axes(c: Context, x: Any, first: Any = -2, second: Any = -1) -> Value:
    value = c.tensor(x)
    perm = list(range(value.rank))
    one, other = c.axes(value, [first, second])
    perm[one], perm[other] = other, one
    return c.b.transpose(value, perm)


def _move_axes(c: Context, x: Any, source: Any, destination: Any) -> Value:
    value = c.tensor(x)
    sources, destinations = c.axes(value, source), c.axes(value, destination)
    perm = [a for a in range(value.rank) if a not in sources]
    for to, start in sorted(zip(destinations, sources, strict=True)):
        perm.insert(to, start)
    return c.b.transpose(value, perm)


def concat(c: Context, parts: Any, axis: Any) -> Any:
    if isinstance(parts, int):  # before TensorFlow 1.0, the axis came first
        parts, axis = axis, parts
    if isinstance(parts, list | tuple) and are_sizes(*parts) and integer(axis) in (0, -1):
        c.count(sum(len(sizes(part).dims) for part in parts))
        return joined([sizes(part) for part in parts])
    if isinstance(parts, list | tuple):
        parts = [x for x in parts if not isinstance(x, np.ndarray) or x.size]
    return c.b.concat(c.tensors(parts), integer(axis))


def _tf_concat(c: Context, parts: Any, axis: Any) -> Any:
    return parts if isinstance(parts, Value) else concat(c, parts, axis)


def stack(c: Context, parts: Any, axis: Any) -> Any:
    if are_sizes(parts) and all(sizes(part).scalar for part in parts):
        return sizes(parts)
    return c.b.concat([expand_dims(c, part, integer(axis)) for part in c.tensors(parts)], axis)


def _hstack(c: Context, parts: Any) -> Any:
    return concat(c, parts, int(c.tensor(parts[0]).rank > 1))


def unstack(c: Context, x: Any, count: Any = None, axis: Any = 0) -> list[Any]:
    if are_sizes(x) and not sizes(x).scalar:
        return [sizes(x).part([dim], scalar=True) for dim in sizes(x).dims]
    value, along = c.tensor(x), integer(axis)
    size = static([value.shape[along]])[0] if count is None else integer(count)
    expect(isinstance(value.shape[along], Sym) or value.shape[along] == size, "a wrong `num`")
    return [c.b.index(value, along, position) for position in c.count(size)]


def _cut(c: Context, x: Value, axis: int, bounds: list[int]) -> list[Value]:
    c.spend(len(bounds) * NODE_COST)
    edges: list[int | None] = [None, *bounds, None]
    return [c.b.slice(x, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def split_at(c: Context, x: Any, where: Any, axis: Any) -> list[Value]:
    """Splits into a number of equal parts, or at a list of positions."""
    value, along = c.tensor(x), integer(axis)
    if not is_number(where):
        return _cut(c, value, along, list(integers(where)))
    size, parts = value.shape[along], integer(where)
    if isinstance(size, Sym) and parts > 0 and size.scale % parts == size.offset % parts == 0:
        axis = normal_axis(along, value.rank)  # as when attention stacks its heads along the batch
        shape = (*value.shape[:axis], parts, -1, *value.shape[axis + 1 :])
        return unstack(c, c.b.reshape(value, shape), axis=axis)
    (size,) = static([size])
    expect(parts > 0 and size % parts == 0, f"cannot split {size} into {parts} equal parts")
    return _cut(c, value, along, [part * size // parts for part in c.count(parts)[1:]])


def split_sizes(c: Context, x: Any, widths: Any, axis: Any) -> list[Value]:
    """Splits into a number of equal parts, or by a list of sizes, one of which may be -1."""
    if is_number(widths):
        return split_at(c, x, widths, axis)
    value, parts = c.tensor(x), integers(widths)
    rest = parts.index(-1) if -1 in parts else len(parts)
    size = value.shape[integer(axis)]
    expect(-1 in parts or isinstance(size, Sym) or sum(parts) == size, "the sizes do not add up")
    cuts = c.count(len(parts))[1:]
    return _cut(c, value, axis, [sum(parts[:i]) if i <= rest else -sum(parts[i:]) for i in cuts])


def tile(c: Context, x: Any, multiples: Any) -> Value:
    value, wanted = c.tensor(x), sizes(multiples)
    expect_rank(len(wanted.dims))
    value = c.b.with_rank(value, max(value.rank, len(wanted.dims)))
    counts = (1,) * (value.rank - len(wanted.dims)) + wanted.dims
    fixed = tuple(n if isinstance(n, int) else 1 for n in counts)
    if any(n != 1 for n in fixed):
        value = c.b.add(ops.Tile(fixed), value)
    for axis, count in enumerate(counts):
        if isinstance(count, Sym):
            before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
            rows = value if size == 1 else c.b.expand_dims(value, axis)
            shape = (*before, count, *rows.shape[axis + 1 :])
            value = c.b.reshape(c.b.broadcast(rows, shape, wanted.sources), (*before, -1, *after))
    return value


def broadcast_to(c: Context, x: Any, shape: Any) -> Value:
    wanted = sizes(shape)
    expect_rank(len(wanted.dims))
    expect(all(isinstance(n, Sym) or n > 0 for n in wanted.dims), "a size is below 1")
    return c.b.broadcast(c.tensor(x), wanted.dims, wanted.sources)


def _repeat(c: Context, x: Any, repeats: Any, axis: Any) -> Value:
    value = c.tensor(x) if axis is not None else c.b.reshape(c.tensor(x), [-1])
    along, counts = normal_axis(integer(axis or 0), value.rank), sizes(repeats)
    if len(counts.dims) > 1:
        expect(len(counts.dims) == value.shape[along], "there must be one count for each position")
        order = [i for i, n in enumerate(integers(repeats)) for _ in c.count(n)]
        return c.b.take(value, order, along)
    count = counts.part(counts.dims, scalar=True)
    if value.shape[along] == 1:
        return tile(c, value, [count if a == along else 1 for a in range(value.rank)])
    apart = c.b.expand_dims(value, along + 1)
    copies = tile(c, apart, [count if a == along + 1 else 1 for a in range(apart.rank)])
    size = product(copies.shape[along : along + 2])
    return c.b.reshape(copies, value.type.with_size(along, size).shape)


def _repeat_vector(c: Context, x: Any, count: Any) -> Value:
    expect(c.tensor(x).rank == 2, "K.repeat takes a matrix")
    return _repeat(c, expand_dims(c, x, 1), count, 1)


def flip(c: Context, x: Any, axis: Any) -> Value:
    value = c.tensor(x)
    for along in c.axes(value, axis):
        value = c.b.reverse(value, along)
    return value


def rotate(c: Context, x: Any, turns: Any, axes: Any) -> Value:
    """By quarter turns, from the first axis towards the second."""
    value = c.tensor(x)
    first, second = integers(axes)
    for _ in range(integer(turns) % 4):
        value = swap_axes(c, flip(c, value, second), first, second)
    return value


def _roll(c: Context, x: Any, shift: Any, axis: Any) -> Value:
    value = c.tensor(x)
    if axis is None:
        return c.b.reshape(_roll(c, c.b.reshape(value, [-1]), shift, 0), value.shape, [value])
    axes = c.axes(value, axis)
    for along, by in zip(axes, integers(shift, len(c.count(len(axes)))), strict=True):
        if cut := -by % static([value.shape[along]])[0]:
            value = c.b.concat(_cut(c, value, along, [cut])[::-1], along)
    return value


def pad(c: Context, x: Any, widths: Any, mode: Any = "constant", fill: Any = None) -> Value:
    value, kind = c.tensor(x), text(mode).lower()
    rows = (
        [widths] if is_number(widths) or all(map(is_number, widths)) else c.array(widths).tolist()
    )
    pairs = [(before, after) for before, after in (integers(row, 2) for row in rows)]
    pairs *= value.rank if len(pairs) == 1 else 1
    expect(len(pairs) == value.rank and min(map(min, pairs)) >= 0, f"cannot pad by {pairs}")
    for size, pair in zip(value.shape, pairs, strict=True):
        mirrored = kind in ("reflect", "symmetric") and isinstance(size, int)
        if mirrored and max(pair) + (kind == "reflect") > static([size])[0]:
            refuse("a mirrored pad is wider than the tensor")
    return c.b.pad(value, pairs, kind, number(fill or 0) if kind == "constant" else 0.0)


define("tf.reshape", "tensor shape ~name", reshape)
define("K.reshape", "x shape", reshape)
define("ops.reshape", "x newshape|new_shape", reshape)
define(".reshape", "x *shape", lambda c, x, *s: reshape(c, x, s[0] if len(s) == 1 else s))
define("K.flatten ops.ravel", "x", lambda c, x: reshape(c, x, [-1]))
define("K.batch_flatten", "x", _batch_flatten)
define("tf.expand_dims", "input axis|dim ~name", expand_dims)
define("K.expand_dims", "x axis|dim=-1", expand_dims)
define("ops.expand_dims np.expand_dims", "x axis", expand_dims)
define("tf.squeeze", "input axis|squeeze_dims=None ~name", squeeze)
define("K.squeeze ops.squeeze", "x axis=None", squeeze)
define("tf.transpose", "a perm=None * conjugate=False ~name", _tf_transpose)
define("raw.ConjugateTranspose", "x perm", lambda c, x, perm: _tf_transpose(c, x, perm, True))
define("K.transpose", "x", transpose)
define("K.permute_dimensions", "x pattern", transpose)
define("ops.transpose", "x axes=None", transpose)
define(".dimshuffle", "x *pattern", _dimshuffle)
define("tf.linalg.matrix_transpose tf.matrix_transpose", "a ~name !conjugate=False", swap_axes)
define("ops.swapaxes", "x axis1 axis2", swap_axes)
define("ops.moveaxis", "x source destination", _move_axes)

define("tf.concat", "values axis ~name", _tf_concat)
define("K.concatenate", "tensors axis=-1", concat)
define("ops.concatenate", "xs axis=0", concat)
define("ops.append", "x1 x2 axis", lambda c, x, y, axis: concat(c, [x, y], axis))
define("ops.hstack", "xs", _hstack)
define("tf.stack tf.pack", "values axis=0 ~name", stack)
define("K.stack ops.stack", "x axis=0", stack)
define("tf.unstack tf.unpack", "value num=None axis=0 ~name", unstack)
define("ops.unstack", "x num=None axis=0", unstack)
define("tf.split", "value num_or_size_splits axis=0 ~num ~name", split_sizes)
define("ops.split", "x indices_or_sections axis=0", split_at)

define("tf.tile", "input multiples ~name", tile)
define("K.tile", "x n", tile)
define("ops.tile", "x repeats", tile)
define("tf.broadcast_to", "input shape ~name", broadcast_to)
define("ops.broadcast_to", "x shape", broadcast_to)
define("tf.repeat", "input repeats axis=None ~name", _repeat)
define("ops.repeat", "x repeats axis=None", _repeat)
define("K.repeat_elements", "x rep axis", _repeat)
define("K.repeat", "x n", _repeat_vector)
define("tf.reverse tf.reverse_v2", "tensor axis ~name", flip)
define("K.reverse", "x axes", flip)
define("ops.flip", "x axis=None", flip)
define("ops.fliplr", "x", lambda c, x: flip(c, x, 1))
define("tf.roll", "input shift axis ~name", _roll)
define("ops.roll", "x shift axis=None", _roll)
define("tf.pad", "tensor paddings mode='CONSTANT' * constant_values=0 ~name", pad)
define("ops.pad", "x pad_width mode='constant' constant_values=None", pad)
define(
    "K.temporal_padding",
    "x padding=(1,1)",
    lambda c, x, padding: pad(c, x, [(0, 0), integers(padding, 2), (0, 0)]),
)
