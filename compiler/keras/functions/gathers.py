"""Gathers in which each sample or row has indices of its own, and their opposites."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from kcc.compiler import ops
from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, broadcast_shapes, expect, product, static
from kcc.compiler.keras.functions.arithmetic import binary, cast
from kcc.compiler.keras.functions.constants import arange
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.indexing import gather
from kcc.compiler.keras.functions.movement import expand_dims
from kcc.compiler.keras.functions.table import apply, define
from kcc.compiler.keras.functions.values import integer, integers, refuse, shape_of


def _size(c: Context, x: Value, axis: int) -> Value:
    return c.tensor(shape_of(x).part([x.shape[axis]], scalar=True))


def _indices(c: Context, x: Any) -> Value:
    value = c.tensor(x)
    expect(value.type.dtype not in (DType.FLOAT32, DType.BOOL), "indices must be integers")
    return c.b.cast(value, DType.INT32)


def _own_positions(c: Context, x: Value, axis: int, rank: int) -> Value:
    """0, 1, 2 ... for an axis of `x`, along that axis of a tensor of `rank`."""
    positions = c.b.positions(x, axis)
    shape = [x.shape[axis] if a == axis else 1 for a in range(rank)]
    return c.b.cast(c.b.reshape(positions, shape), DType.INT32)


def _at(c: Context, x: Value, coordinates: Sequence[Value]) -> Value:
    """`x[coordinates]`, for one tensor of indices for each leading axis. They broadcast."""
    count = len(coordinates)
    row = coordinates[0]
    for axis, coordinate in enumerate(coordinates[1:], 1):
        row = c.b.plus(c.b.times(row, _size(c, x, axis)), coordinate)
    rows = c.b.reshape(x, (product(x.shape[:count]), *x.shape[count:]))
    return c.b.add(ops.Gather(0), rows, row)


def _take_along_axis(c: Context, x: Any, indices: Any, axis: Any) -> Value:
    value = c.tensor(x) if axis is not None else c.b.reshape(c.tensor(x), [-1])
    along = normal_axis(integer(axis or 0), value.rank)
    chosen = c.b.cast(c.tensor(indices), DType.INT32)
    expect(chosen.rank == value.rank, "the indices must have the rank of the tensor")
    broadcast_shapes(value.type.with_size(along, 1).shape, chosen.shape)
    behind = c.b.plus(chosen, _size(c, value, along))
    chosen = c.b.where(c.b.binary("less", chosen, 0), behind, chosen)
    # Last axes that share their indices are copied whole.
    rank = 1 + max(a for a, size in enumerate(chosen.shape) if a == along or size != 1)
    chosen = c.b.reshape(chosen, chosen.shape[:rank])
    leading = [chosen if a == along else _own_positions(c, value, a, rank) for a in range(rank)]
    return _at(c, value, leading)


def _batch_positions(c: Context, x: Value, indices: Value, count: int, rank: int) -> list[Value]:
    expect(0 <= count <= rank, f"batch_dims={count} does not fit indices of {indices.shape}")
    broadcast_shapes(x.shape[:count], indices.shape[:count])
    return [_own_positions(c, x, axis, rank) for axis in range(count)]


def _tf_gather(c: Context, x: Any, indices: Any, axis: Any, batch_dims: Any) -> Any:
    if not (count := integer(batch_dims)):
        return gather(c, x, indices, axis)
    value, chosen = c.tensor(x), _indices(c, indices)
    count += chosen.rank if count < 0 else 0
    along = count if axis is None else normal_axis(integer(axis), value.rank)
    expect(along >= count, "the axis is one of the batch's")
    value = c.b.move_axis(value, along, count)
    found = _at(c, value, [*_batch_positions(c, value, chosen, count, chosen.rank), chosen])
    end = chosen.rank + along - count
    middle = (*range(chosen.rank, end), *range(count, chosen.rank))
    return c.b.transpose(found, (*range(count), *middle, *range(end, found.rank)))


def _gather_nd(c: Context, x: Any, indices: Any, batch_dims: Any) -> Value:
    value, chosen = c.tensor(x), _indices(c, indices)
    leading = _batch_positions(c, value, chosen, integer(batch_dims), chosen.rank - 1)
    (depth,) = static(chosen.shape[-1:])
    expect(len(leading) + depth <= value.rank, "the indices name more axes than the tensor has")
    return _at(c, value, [*leading, *(c.b.index(chosen, -1, i) for i in range(depth))])


def _sequence_mask(c: Context, lengths: Any, longest: Any, dtype: Any) -> Any:
    if longest is None:
        refuse("`sequence_mask` without `maxlen` gives a result whose size depends on the data")
    steps = apply(c, arange, longest, None, None, folds=False)
    return cast(c, binary("less", c, steps, expand_dims(c, lengths, -1)), dtype)


def _reverse_sequence(c: Context, x: Any, lengths: Any, seq_axis: Any, batch_axis: Any) -> Value:
    value = c.tensor(x)
    along, across = c.axes(value, [seq_axis, batch_axis or 0])
    ends = c.b.along(_indices(c, lengths), across, value.rank)
    steps = _own_positions(c, value, along, value.rank)
    mirrored = c.b.minus(c.b.minus(ends, 1), steps)
    return _take_along_axis(
        c, value, c.b.where(c.b.binary("less", steps, ends), mirrored, steps), along
    )


def _search(c: Context, edges: Any, x: Any, side: Any, dtype: Any = "int32") -> Any:
    """Where each value would go in its row of sorted edges. One row may serve all the values."""
    row, value = c.tensors([edges, x])
    row = row if row.rank == 1 else c.b.expand_dims(row, -2)
    value = c.b.expand_dims(value, -1)
    if {"left": True, "right": False}[side]:
        before = c.b.binary("less", row, value)
    else:
        before = c.b.unary("not", c.b.binary("less", value, row))
    return cast(c, c.b.reduce("sum", c.real(before), [-1]), dtype)


def _segment_sum(c: Context, x: Any, segments: Any, count: Any) -> Value:
    value, ids = c.tensor(x), _indices(c, segments)
    if count is None:
        refuse("a sum of segments without their number has a size that depends on the data")
    expect(ids.rank == 1, "kcc takes only a vector of segments")
    members = c.b.transpose(c.b.add(ops.OneHot(integer(count)), ids), (1, 0))
    rows = c.b.reshape(c.real(value), (value.shape[0], product(value.shape[1:])))
    sums = c.b.reshape(c.b.matmul(members, rows), (integer(count), *value.shape[1:]), [value])
    return c.b.cast(sums, value.type.dtype)


def _segment_mean(power: float, c: Context, x: Any, segments: Any, count: Any) -> Value:
    """An empty segment gives zeros."""
    sums = _segment_sum(c, c.real(x), segments, count)
    members = c.b.reduce("sum", c.b.add(ops.OneHot(integer(count)), _indices(c, segments)), [0])
    divisor = c.b.unary("power", c.b.binary("max", members, 1.0), power)
    return c.b.divide(sums, c.b.along(divisor, 0, sums.rank))


def _slice_update(c: Context, x: Any, start: Any, updates: Any) -> Value:
    value, patch = c.tensors([x, updates])
    starts = integers(start)
    expect(len(starts) == value.rank == patch.rank, "the update must have the tensor's rank")
    for axis in range(value.rank):
        first, width = starts[axis], patch.shape[axis]
        if (first, width) == (0, value.shape[axis]):
            continue
        end, size = first + static([width])[0], static([value.shape[axis]])[0]
        expect(first >= 0 and end <= size, "the update reaches past the end")
        around = value
        for later in range(axis + 1, value.rank):
            if patch.shape[later] != value.shape[later]:
                stop = starts[later] + static([patch.shape[later]])[0]
                around = c.b.slice(around, later, starts[later], stop)
        before = [c.b.slice(around, axis, 0, first)] if first else []
        after = [c.b.slice(around, axis, end, None)] if end < size else []
        patch = c.b.concat([*before, patch, *after], axis)
    return patch


define("ops.take_along_axis", "x indices axis=None", _take_along_axis)
define("tf.gather", "params indices ~validate_indices * axis=None batch_dims=0 ~name", _tf_gather)
define("tf.batch_gather", "params indices ~name", lambda c, x, i: _tf_gather(c, x, i, None, -1))
define("tf.gather_nd", "params indices * batch_dims=0 !bad_indices_policy='' ~name", _gather_nd)
define("tf.sequence_mask", "lengths maxlen=None dtype='bool' ~name", _sequence_mask)
define("ops.slice_update", "inputs start_indices updates", _slice_update)
define("tf.unsorted_segment_sum", "data segment_ids num_segments ~name", _segment_sum)
define("ops.segment_sum", "data segment_ids num_segments=None !sorted=False", _segment_sum)
for _name, _power in (("mean", 1.0), ("sqrt_n", 0.5)):
    define(
        f"tf.unsorted_segment_{_name}",
        "data segment_ids num_segments ~name",
        partial(_segment_mean, _power),
    )
define(
    "tf.reverse_sequence raw.ReverseSequence",
    "input seq_lengths seq_axis|seq_dim=None batch_axis|batch_dim=None ~name",
    _reverse_sequence,
)
define("tf.searchsorted", "sorted_sequence values side='left' out_type='int32' ~name", _search)
define("ops.searchsorted", "sorted_sequence values side='left'", _search)
define("raw.LowerBound", "edges x * side='left' out_type='int32'", _search)
define("raw.UpperBound", "edges x * side='right' out_type='int32'", _search)
define("ops.digitize", "x bins", lambda c, x, bins: _search(c, bins, x, "right"))
