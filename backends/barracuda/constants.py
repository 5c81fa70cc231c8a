"""Constants that no layer owns, and how a float32 one stays exact in a float16 file.

A file has one type for all its tensors. So in a float16 file a float32 tensor is stored as a few
float16 terms, each with a power of two, and the network adds them up.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kcc.backends.barracuda import shaping
from kcc.backends.barracuda.format import C, Kind, spread
from kcc.backends.barracuda.network import Layer, Network, Tensor
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

_HALF_EXPONENT, _LEAST_EXPONENT = 15, -126
_LARGEST_IN_TABLE = 4096


def is_storable(net: Network, weight: Weight) -> bool:
    """Whether the file's type holds the weight as it is."""
    return not net.half or weight.dtype == np.float16 or _fits_float16(weight.read())


def _fits_float16(data: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(data.astype(np.float16), data, equal_nan=True)


def load(net: Network, weight: Weight) -> Layer:
    """The tensor as it is stored."""
    tensor = Tensor.of("", weight, weight.shape)
    return net.add(Kind.Load, shape=spread(weight.shape, 1), tensors=(tensor,))


def scalar(net: Network, value: float) -> Layer:
    """A number that is held in a layer's attribute, which is float32 in every file."""
    return shaping.filled(net, shaping.corner(net, net.data_inputs[0]), value)


def widened(net: Network, x: Layer) -> Layer:
    """`x` as float32. Few of Burst's layers take a float16 constant, but Where does."""
    if not net.half or x.kind is not Kind.Load:
        return x
    return net.shared(Kind.Where, shaping.corner(net, net.data_inputs[0]), x, x)


def exact(net: Network, weight: Weight) -> Layer:
    """A layer that yields the weight to its last bit."""
    if net.half and weight.size == 1:
        return scalar(net, float(weight.read().item()))
    if is_storable(net, weight):
        return load(net, weight)
    if weight.size > _LARGEST_IN_TABLE:
        return _rebuilt(net, weight.read())
    cut = net.add(Kind.StridedSlice, shape=spread((1, weight.size), 1))  # see `add_table`
    net.table_slices[cut] = weight
    return shaping.reshape(net, cut, spread(weight.shape, 1))


def add_table(net: Network) -> None:
    """Rebuilds all the small exact constants at once, so that each costs only a slice."""
    if not net.table_slices:
        return
    rows = [weight.read().astype(np.float32).reshape(1, -1) for weight in net.table_slices.values()]
    with net.prologue("exact"):
        table, start = _rebuilt(net, np.concatenate(rows, axis=1)), 0
    for cut, weight in net.table_slices.items():
        fields = shaping.slice_fields(table, {C: (start, start + weight.size, 1)})
        cut.inputs = (table,)
        cut.pad, cut.pool, cut.stride = (tuple(fields[key]) for key in ("pad", "pool", "stride"))
        start += weight.size


def _rebuilt(net: Network, data: Array) -> Layer:
    return sum_of_terms(net, data, lambda term: widened(net, load(net, term)))


def sum_of_terms(net: Network, data: Array, apply: Callable[[Weight], Layer]) -> Layer:
    """What a linear function `apply` would give for `data`, from its float16 terms."""
    rest = data.astype(np.float32)
    terms: list[Layer] = []
    while not terms or rest.any():
        finite = np.isfinite(rest)
        exponent = math.frexp(np.abs(rest[finite]).max(initial=0))[1] - _HALF_EXPONENT
        scale = 1.0 if _fits_float16(rest) else 2.0 ** max(exponent, _LEAST_EXPONENT)
        part = _toward_zero(rest.astype(np.float64) / scale)
        rest[finite] -= part[finite].astype(np.float32) * np.float32(scale)
        rest[~finite] = 0
        term = apply(Weight.of(part, np.float16))
        terms.append(term if scale == 1 else net.add(Kind.Mul, term, scalar(net, scale)))
    return net.add(Kind.Add, *terms) if len(terms) > 1 else terms[0]


def _toward_zero(data: Array) -> Array:
    """As float16. Rounding up would overflow next to the largest float32."""
    nearest = data.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(data), np.nextafter(nearest, np.float16(0)), nearest)
