"""Layers that rearrange a tensor. Shapes and axes here are 8-D."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from kcc.backends.barracuda.format import MAX_RANK, NHWC, Kind, W, spread
from kcc.backends.barracuda.network import Layer, Network, per_axis
from kcc.backends.common.shapes import reshape_sizes, with_size
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import Dim, Shape, Sym, product

ONE_ELEMENT: Shape = (1,) * MAX_RANK
TO_THE_END = 2**31 - 1


def reshape(net: Network, x: Layer, shape: Shape, like: Sequence[Layer] = ()) -> Layer:
    """Dynamic sizes that `x` does not settle are taken from `like`."""
    if x.kind is Kind.Reshape and reshape_sizes(x.inputs[0].shape, shape):
        x = x.inputs[0]
    if x.shape == shape:
        return x
    if sizes := reshape_sizes(x.shape, shape):
        return net.add(Kind.Reshape, x, shape=shape, pool=per_axis(sizes, x.shape, shape))
    return net.add(Kind.Reshape, x, zeros(net, shape, [x, *like]), shape=shape)


def transpose(net: Network, x: Layer, perm: Sequence[int]) -> Layer:
    """`perm` is for a tensor of its own rank."""
    places = [axis for axis, used in enumerate(spread([True] * len(perm), False)) if used]
    moved = dict(zip(places, (places[axis] for axis in perm), strict=True))
    order = [moved.get(axis, axis) for axis in range(MAX_RANK)]
    if x.kind is Kind.Transpose:
        earlier = _eight_entries(x.pool)
        x, order = x.inputs[0], [earlier[axis] for axis in order]
    shape = tuple(x.shape[axis] for axis in order)
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving) and reshape_sizes(x.shape, shape):
        return reshape(net, x, shape)
    if x.is_4d and all(order[axis] in NHWC for axis in NHWC):
        order = [NHWC.index(order[axis]) for axis in NHWC]
    return net.add(Kind.Transpose, x, shape=shape, pool=tuple(order))


def _eight_entries(perm: Sequence[int]) -> Sequence[int]:
    if len(perm) == MAX_RANK:
        return perm
    return [NHWC[perm[NHWC.index(axis)]] if axis in NHWC else axis for axis in range(MAX_RANK)]


def slice_fields(x: Layer, bounds: Mapping[int, tuple[int, int, int]]) -> dict[str, Sequence[int]]:
    """The fields of a StridedSlice with (start, end, step) on some of the axes."""
    columns = zip(*(bounds.get(axis, (0, TO_THE_END, 1)) for axis in range(MAX_RANK)), strict=True)
    keys = ("pad", "pool", "stride")
    return {key: per_axis(values, x.shape) for key, values in zip(keys, columns, strict=True)}


def corner(net: Network, x: Layer, whole_axis: int | None = None) -> Layer:
    """The first element of `x`, or its first row along one axis."""
    shape = tuple(size if axis == whole_axis else 1 for axis, size in enumerate(x.shape))
    bounds = {axis: (0, 1, 1) for axis, size in enumerate(x.shape) if size != shape[axis]}
    return net.shared(Kind.StridedSlice, x, shape=shape, **slice_fields(x, bounds)) if bounds else x


def filled(net: Network, x: Layer, value: float) -> Layer:
    return net.shared(Kind.ConstantOfShape, x, axis=1, alpha=value)


def zeros(net: Network, shape: Shape, like: Sequence[Layer]) -> Layer:
    """Zeros in a shape whose dynamic sizes are sizes of layers in `like`, or their products."""
    rows = [
        _row_of_zeros(net, axis, size, like)
        for axis, size in enumerate(shape)
        if isinstance(size, Sym)
    ]
    return tile(net, _outer_sum(net, rows), shape)


def _outer_sum(net: Network, rows: Sequence[Layer]) -> Layer:
    return net.shared(Kind.Add, *rows) if len(rows) > 1 else rows[0]


def _row_of_zeros(net: Network, axis: int, size: Sym, like: Sequence[Layer]) -> Layer:
    sources: dict[Sym, tuple[Layer, int]] = {}
    for layer in (*like, *net.data_inputs):
        for place, found in enumerate(layer.shape):
            if isinstance(found, Sym):
                sources.setdefault(found, (layer, place))
    factors = _factors(size, list(sources))
    rows = []
    for factor, place in zip(factors, dict.fromkeys((axis, *NHWC)), strict=False):
        row = filled(net, corner(net, *sources[factor]), 0.0)
        rows.append(reshape(net, row, with_size(ONE_ELEMENT, place, factor)))
    row = reshape(net, _outer_sum(net, rows), with_size(ONE_ELEMENT, axis, product(factors)))
    return tile(net, row, with_size(ONE_ELEMENT, axis, size))


def _factors(size: Sym, candidates: Sequence[Sym]) -> Sequence[Sym]:
    """The fewest candidates of whose product `size` is a whole multiple."""
    for count in range(1, len(NHWC) + 1):
        for factors in itertools.combinations_with_replacement(candidates, count):
            whole = product(factors)
            if whole * max(size.scale // _scale(whole), 1) == size:
                return factors
    raise UnsupportedError(f"Barracuda cannot work out the size {size}; use --input-shape")


def tile(net: Network, x: Layer, shape: Shape) -> Layer:
    """Repeats `x` up to `shape`, each size of which is a known multiple of its own."""
    counts = [_scale(new) // _scale(old) for old, new in zip(x.shape, shape, strict=True)]
    if math.prod(counts) == 1:
        return x
    return net.shared(Kind.Tile, x, shape=shape, pool=per_axis(counts, shape))


def _scale(size: Dim) -> int:
    return size if isinstance(size, int) else size.scale


def broadcast(net: Network, x: Layer, shape: Shape, like: Sequence[Layer]) -> Layer:
    """Repeats the axes of size 1. Expand is avoided: the runtime forecasts its shape wrongly."""
    pairs = list(zip(x.shape, shape, strict=True))
    fixed = tuple(new if old == 1 and isinstance(new, int) else old for old, new in pairs)
    opened = tuple(new if old == 1 and isinstance(new, Sym) else 1 for old, new in pairs)
    x = tile(net, x, fixed)
    return x if opened == ONE_ELEMENT else net.shared(Kind.Add, x, zeros(net, opened, like))


def along_width(
    net: Network, parts: Sequence[Layer], axis: int, size: Dim, apply: Callable[..., Layer]
) -> Layer:
    """Applies a layer that cannot work on `axis`, by reshaping so that this axis is the width.

    `apply(*parts, shape=...)` gets 4-D tensors, and must give the width this `size`.
    """
    shape = parts[0].shape
    outer, inner = product(shape[:axis]), product(shape[axis + 1 :])
    folded = [reshape(net, x, spread((outer, x.shape[axis], inner), 1)) for x in parts]
    y = apply(*folded, shape=with_size(folded[0].shape, W, size))
    return reshape(net, y, with_size(shape, axis, size), parts)


def on_axis(
    net: Network, kind: Kind, parts: Sequence[Layer], axis: int, size: Dim, *others: Layer
) -> Layer:
    """A Concat, Gather or Reduce layer, which version 16 has only for the axes of NHWC."""
    if net.version > 16 or axis in NHWC:
        return net.add(
            kind, *parts, *others, axis=axis, shape=with_size(parts[0].shape, axis, size)
        )
    return along_width(
        net, parts, axis, size, lambda *xs, shape: net.add(kind, *xs, *others, axis=W, shape=shape)
    )
