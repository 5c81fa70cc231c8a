"""Arithmetic on shapes, done while compiling: vectors of integers that may be symbolic, or empty.

The IR has neither kind of tensor, so these come before the table of functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kcc.compiler.ir.builder import normal_axis
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import (
    BATCH,
    Array,
    Dim,
    Sym,
    broadcast_shapes,
    derived_size,
    has_batch,
    known,
    product,
    quotient,
)
from kcc.compiler.keras.functions.values import MAX_RANK, Sizes

Dims = Dim | list[Any]
"""One size, or a list of them."""
_PLAIN_MASKS = {"begin", "end", "shrink_axis"}


def _strided_slice(x: Dims, begin: Dims, end: Dims, strides: Dims, **masks: int) -> Dims | None:
    is_set = {name.removesuffix("_mask") for name, mask in masks.items() if mask}
    match x, begin, end, strides:
        case list(), [int(start)], [int(stop)], [int(step)] if is_set <= _PLAIN_MASKS:
            first, last = None if "begin" in is_set else start, None if "end" in is_set else stop
            return x[start] if "shrink_axis" in is_set else x[first:last:step]
    return None


def _slice(x: list[Dim], begin: list[int], size: list[int]) -> Dims:
    return x[begin[0] : None if size == [-1] else begin[0] + size[0]]


def _reshape(x: Dims, shape: Dims) -> Dims | None:
    items = x if isinstance(x, list) else [x]
    if shape in ([-1], [len(items)]):
        return items
    return items[0] if shape == [] and len(items) == 1 else None


def _gather(x: list[Dim], indices: Any, axis: int = 0) -> Dims:
    return [x[i] for i in indices] if isinstance(indices, list) else x[indices]


def _split(x: list[Dim], widths: list[int], axis: int, num_split: int) -> tuple[Dims, ...]:
    sizes = (len(x) - sum(widths) - 1 if width == -1 else width for width in widths)
    edges = itertools.accumulate(sizes, initial=0)
    return tuple(x[start:stop] for start, stop in itertools.pairwise(edges))


def _reduction(combine: Callable[[list[Dim]], Dim | None]) -> Callable[..., Dims | None]:
    def reduce(x: Dims, axes: Dims, keep_dims: bool = False) -> Dims | None:
        if axes == [] or not isinstance(x, list):
            return x
        result = combine(x)
        return [result] if keep_dims and result is not None else result

    return reduce


def _maximum(x: Dims, y: Dims) -> Dims | None:
    """No symbol stands for a negative size."""
    size, bound = (x, y) if isinstance(x, Sym) else (y, x)
    if isinstance(size, Sym) and isinstance(bound, int) and bound <= size.offset:
        return size
    return None


def _range(start: Dims, limit: Dims, delta: Dims) -> Dims | None:
    match start, limit, delta:
        case int(), int(), int() if len(range(start, limit, delta)) <= MAX_RANK:
            return list(range(start, limit, delta))
    return None


def _fill(dims: Dims, value: Dims) -> Dims | None:
    match dims:
        case [int(count)] if count <= MAX_RANK:
            return [value] * count
    return None


def _broadcast(x: list[Dim], y: list[Dim]) -> Dims:
    rank = max(len(x), len(y))
    return list(broadcast_shapes(*((1,) * (rank - len(side)) + tuple(side) for side in (x, y))))


def _single(x: list[Dim]) -> Dim | None:
    return x[0] if len(x) == 1 else None


OPS: Mapping[str, Callable[..., Any]] = {
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "Reshape": _reshape,
    "GatherV2": _gather,
    "SplitV": _split,
    "Split": lambda axis, x, num_split: _split(x, [len(x) // num_split] * num_split, 0, 0),
    "Unpack": lambda x, num, axis=0: tuple(x),
    "Pack": lambda *items, axis=0: None if any(isinstance(x, list) for x in items) else list(items),
    "ConcatV2": lambda *items: [size for part in items[:-1] for size in part],
    "Squeeze": lambda x, squeeze_dims=(): _single(x),
    "ReverseV2": lambda x, axes: x[::-1] if axes else x,
    "Prod": _reduction(product),
    "Max": _reduction(_single),
    "Maximum": _maximum,
    "Range": _range,
    "Fill": _fill,
    "BroadcastArgs": _broadcast,
}


def _dims(x: Any) -> Dims | None:
    if isinstance(x, Sizes):
        return x.dims[0] if x.scalar else list(x.dims)
    is_vector = isinstance(x, np.ndarray) and x.ndim <= 1 and x.size <= MAX_RANK
    return x.tolist() if is_vector and x.dtype.kind == "i" else None


def on_shapes(op: str, operands: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any] | None:
    """The op's results, if it only rearranges or multiplies the sizes of shapes."""
    given = [_dims(x) for x in operands] if op in OPS else [None]
    if None in given or (result := OPS[op](*given, **keywords)) is None:
        return None
    wide = any(isinstance(x, np.ndarray) and x.dtype == np.int64 for x in operands)
    results: list[Any] = []
    for part in result if isinstance(result, tuple) else (result,):
        dims = tuple(part) if isinstance(part, list) else (part,)
        if known(dims) is None:
            results.append(Sizes(dims, (), not isinstance(part, list)))
        else:
            results.append(np.array(part, np.int64 if wide else np.int32))
    return results


def resolved(x: Value, shape: Any, fixed_batch: int | None) -> Any:
    """A Reshape's target with its -1 worked out, where the symbols cancel.

    A function that was traced for one batch size may spell it as a number, which becomes the -1.
    """
    dims = _dims(shape)
    if not isinstance(dims, list):
        return shape
    if fixed_batch and dims and has_batch(x.shape) and known(dims) is not None:
        others = product(n for n in dims if n != -1)
        if -1 in dims and (count := _at_batch(x, fixed_batch)) and isinstance(others, int):
            dims[dims.index(-1)] = count // others
        if -1 not in dims:
            dims[0] = -1
    if dims.count(-1) == 1 and known(x.shape) is None:
        total, part = (
            product(derived_size(str(n)) if isinstance(n, Sym) and n.offset else n for n in side)
            for side in (x.shape, [n for n in dims if n != -1])
        )
        size = quotient(total, part)
        if isinstance(size, int) or size in x.shape or size == BATCH:
            dims[dims.index(-1)] = size
    return Sizes(tuple(dims), ())


def squeezed_at_batch_one(x: Value, axes: Sequence[int]) -> list[Dim] | None:
    """The shape after a Squeeze that takes away the batch, in a trace for batches of one."""
    ones = {axis for axis, size in enumerate(x.shape) if size in (1, BATCH)}
    gone = {normal_axis(axis, x.rank) for axis in axes} or ones
    kept = [size for axis, size in enumerate(x.shape) if axis not in gone]
    is_sure = gone <= ones and (axes or known(kept) is not None)
    return kept if is_sure and any(x.shape[axis] == BATCH for axis in gone) else None


def from_the_end(x: Value, begin: Sizes, masks: Mapping[str, Any]) -> Sizes | Array:
    """Where a StridedSlice begins, with `size - k` as `-k`."""
    if masks.get("ellipsis_mask") or masks.get("new_axis_mask"):
        return begin
    dims = list(begin.dims)
    for axis, (start, size) in enumerate(zip(dims, x.shape, strict=False)):
        if isinstance(start, Sym) and isinstance(size, Sym):
            back = start.offset - size.offset
            dims[axis] = back if back < 0 and size + back == start else start
    return begin.part(dims)


def _at_batch(x: Value, batch: int) -> int | None:
    total = product(x.shape)
    return total.scale * batch if isinstance(total, Sym) and total.names == BATCH.names else None
