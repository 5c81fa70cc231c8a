"""Subscripts, slices and gathers of tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, Sym, expect, has_batch, static
from kcc.compiler.keras.builders.casts import as_ids
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import (
    Sizes,
    are_sizes,
    dtype_of,
    expect_rank,
    integer,
    integers,
    is_number,
    number,
    refuse,
    sizes,
)


def fixed_slice(key: slice) -> slice:
    return slice(*(None if n is None else integer(n) for n in (key.start, key.stop, key.step)))


def subscript(c: Context, x: Any, key: Any) -> Any:
    """NumPy's basic indexing. Files store a tuple of subscripts as a list."""
    keys = list(key) if isinstance(key, list | tuple) else [key]
    if isinstance(x, Sizes) and not x.scalar and len(keys) == 1:
        if isinstance(keys[0], slice):
            return x.part(x.dims[fixed_slice(keys[0])])
        return x.part([x.dims[integer(keys[0])]], scalar=True)
    value = c.tensor(x)
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for item in _without_ellipsis(keys, value.rank):
        if item is None:
            added.append(axis - len(dropped) + len(added))
            continue
        if isinstance(item, slice):
            value = _slice(c, value, axis, item)
        else:
            value = _pick(c, value, axis, item)
            dropped.append(axis)
        axis += 1
    shape = [size for a, size in enumerate(value.shape) if a not in dropped]
    for position in added:
        shape.insert(position, 1)
    expect_rank(len(shape))
    return c.b.reshape(value, shape)


def _without_ellipsis(keys: list[Any], rank: int) -> list[Any]:
    gaps = [i for i, item in enumerate(keys) if item is Ellipsis]
    spare = rank - sum(item is not None and item is not Ellipsis for item in keys)
    expect(spare >= 0 and len(gaps) <= 1, f"too many subscripts for rank {rank}")
    return [*keys[: gaps[0]], *[slice(None)] * spare, *keys[gaps[0] + 1 :]] if gaps else keys


def _slice(c: Context, x: Value, axis: int, key: slice) -> Value:
    if isinstance(key.stop, Sizes) and key.step is None:
        (stop,), size = key.stop.dims, x.shape[axis]
        if (
            isinstance(stop, Sym)
            and isinstance(size, Sym)
            and stop - stop.offset == size - size.offset
        ):
            key = slice(key.start, min(stop.offset - size.offset, 0) or None)
        elif isinstance(size, int) and not has_batch([stop]) and not integer(key.start or 0):
            # A table cut to a sequence's length. A longer sequence is an error, as an id would be.
            steps = c.b.positions(c.b.broadcast(1.0, [stop], key.stop.sources), 0)
            return c.b.add(ops.Gather(axis), x, c.b.cast(steps, DType.INT32))
    key = fixed_slice(key)
    return c.b.slice(x, axis, key.start, key.stop, 1 if key.step is None else key.step)


def _pick(c: Context, x: Value, axis: int, item: Any) -> Value:
    if not is_number(item) or np.asarray(item).dtype.kind == "b":
        refuse("a subscript is a list, a bool or a tensor; use `gather` or `take` for that")
    position, size = integer(item), x.shape[axis]
    expect(isinstance(size, Sym) or -size <= position < size, f"index {position} is out of range")
    return c.b.slice(x, axis, position, position + 1 or None)


def slice_by_size(c: Context, x: Any, begin: Any, size: Any) -> Any:
    counts = sizes(size)
    keys = [
        slice(start, None if count == -1 else counts.part([count + start], scalar=True))
        for start, count in zip(integers(begin), counts.dims, strict=True)
    ]
    expect(all(key.start >= 0 for key in keys), "a slice starts below 0")
    result = subscript(c, x, keys)
    if isinstance(result, Value):
        pairs = zip(counts.dims, result.shape, strict=True)
        fits = all(n in (-1, got) or isinstance(got, Sym) for n, got in pairs)
        expect(fits, "a slice reaches past the end")
    return result


def strided_slice(c: Context, x: Any, begin: Any, end: Any, strides: Any, *masks: Any) -> Any:
    stops = sizes(end)
    steps = integers(1 if strides is None else strides, len(stops.dims))
    keys: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(integers(begin), stops.dims, steps, strict=True)):
        no_start, no_stop, gap, new, shrink = (integer(mask) >> i & 1 for mask in masks)
        if gap or new or shrink:
            keys.append(Ellipsis if gap else None if new else start)
        else:
            last = None if no_stop else stops.part([stop], scalar=True)
            keys.append(slice(None if no_start else start, last, None if step == 1 else step))
    return subscript(c, x, keys)


def gather(c: Context, x: Any, indices: Any, axis: Any = 0, wraps: bool = False) -> Any:
    if are_sizes(x):
        return sizes(x).part([sizes(x).dims[i] for i in integers(indices)], is_number(indices))
    value = c.tensor(x)
    along = normal_axis(0 if axis is None else integer(axis), value.rank)
    if is_number(indices):
        return subscript(c, value, [*[slice(None)] * along, indices])
    if c.is_known(indices):
        order, size = c.array(indices), value.shape[along]
        expect(order.dtype.kind in "iu", "indices must be integers")
        order = np.where(order < 0, order + static([size])[0], order) if order.min() < 0 else order
        fits = order.min() >= 0 and (isinstance(size, Sym) or order.max() < size)
        expect(bool(fits), "an index is out of range")
        return c.b.take(value, order, along)
    positions = c.tensor(indices)
    if wraps:
        behind = c.b.plus(positions, _length(c, value, along, positions.type.dtype))
        positions = c.b.where(c.b.binary("less", positions, 0), behind, positions)
    return c.b.add(ops.Gather(along), value, positions)


def _length(c: Context, x: Value, axis: int, dtype: DType) -> Value | int:
    """A dynamic size is counted when the model runs."""
    if isinstance(size := x.shape[axis], int):
        return size
    return c.b.cast(c.b.reduce("sum", c.b.broadcast(1.0, [size], [x]), [0], True), dtype)


def _take(c: Context, x: Any, indices: Any, axis: Any) -> Any:
    source = c.b.reshape(c.tensor(x), [-1]) if axis is None else x
    if not c.semantics.take_wraps and not are_sizes(source):
        indices = _clipped(c, c.tensor(source), indices, 0 if axis is None else integer(axis))
    return gather(c, source, indices, axis, wraps=c.semantics.take_wraps)


def _clipped(c: Context, x: Value, indices: Any, axis: int) -> Any:
    size = x.shape[normal_axis(axis, x.rank)]
    last = None if isinstance(size, Sym) else size - 1
    if not c.is_known(indices) or c.array(indices).min() < 0:
        c.b.graph.warn(
            f"layer {''.join(c.b.layers[:1])!r}: `take` clips a negative index to 0, as Keras did "
            "on TensorFlow before 3.3; its other backends count from the end"
        )
    if c.is_known(indices):
        clipped = np.clip(c.array(indices), 0, last)
        return clipped if clipped.ndim else clipped.item()
    positions = c.b.binary("max", c.tensor(indices), 0)
    return positions if last is None else c.b.binary("min", positions, last)


def one_hot(
    c: Context,
    x: Any,
    depth: Any,
    on: Any = None,
    off: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Value:
    hot = c.b.add(ops.OneHot(integer(depth)), as_ids(c.b, c.tensor(x)))
    high, low = (default if n is None else number(n) for n, default in ((on, 1.0), (off, 0.0)))
    hot = hot if high - low == 1 else c.b.times(hot, high - low)
    hot = c.b.plus(hot, low) if low else hot
    given = next((DType(c.array(n).dtype.name) for n in (on, off) if n is not None), DType.FLOAT32)
    hot = c.b.move_axis(hot, -1, -1 if axis is None else integer(axis))
    return c.b.cast(hot, dtype_of(dtype, given))


def _stored_subscript(c: Context, x: Any, spec: Any) -> Any:
    keys = spec if isinstance(spec, list | tuple) else [spec]
    return subscript(c, x, [... if isinstance(n, str) and n == "__ellipsis__" else n for n in keys])


_MASKS = "begin_mask=0 end_mask=0 ellipsis_mask=0 new_axis_mask=0 shrink_axis_mask=0"

define("tf.__operators__.getitem", "tensor slice_spec !var", _stored_subscript)
define("ops.get_item", "x key", _stored_subscript)
define("tf.slice", "input_ begin size ~name", slice_by_size)
define("K.slice", "x start size", slice_by_size)
define("ops.slice", "inputs start_indices shape", slice_by_size)
define("tf.strided_slice", f"input_ begin end strides=None {_MASKS} !var ~name", strided_slice)
define("raw.StridedSlice", f"input begin end strides * {_MASKS}", strided_slice)
define("tf.nn.embedding_lookup", "params ids * !max_norm ~name", gather)
define("K.gather", "reference indices", gather)
define("ops.take", "x indices axis=None", _take)
define(
    "tf.one_hot", "indices depth on_value=None off_value=None axis=None dtype=None ~name", one_hot
)
define("K.one_hot", "indices num_classes|nb_classes", one_hot)
define(
    "ops.one_hot",
    "x num_classes axis=-1 dtype=None !sparse=False",
    lambda c, x, depth, axis, dtype: one_hot(c, x, depth, axis=axis, dtype=dtype),
)
