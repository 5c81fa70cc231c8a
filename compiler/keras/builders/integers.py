"""Division, buckets and tables for integers, none of which the IR has as one op."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType, expect
from kcc.compiler.ir.weights import Weight

# A division in float32 gets some 22 bits of the quotient right, and the next divides what is left.
_DIVISIONS = {DType.INT32: 2, DType.INT64: 3}
_LARGEST_SURE_DIVISOR = 1 << 22
# A vocabulary spread over more integers than this is searched, not laid out as a table.
_MAX_TABLE_SPAN = 1 << 16


def floor_divide(b: Builder, x: Value, divisor: int) -> Value:
    """`x // divisor` for a positive divisor, also past 2**24 on a target that has integers."""
    dtype = x.type.dtype

    def estimate(dividend: Value) -> Value:
        # Adding 0.5 keeps an inexact division, such as 6 / 3 = 1.9999999, from rounding down to 1.
        real = b.plus(b.cast(dividend, DType.FLOAT32), 0.5)
        return b.cast(b.unary("floor", b.divide(real, divisor)), dtype)

    if divisor == 1:  # the largest integer, as a float, is out of range
        return x
    quotient = estimate(x)
    for _ in range(_DIVISIONS.get(dtype, 1) - 1):
        quotient = b.plus(quotient, estimate(b.minus(x, b.times(quotient, divisor))))
    if divisor <= _LARGEST_SURE_DIVISOR:
        return quotient
    rest = b.minus(x, b.times(quotient, divisor))
    above, below = b.binary("greater_equal", rest, divisor), b.binary("less", rest, 0)
    return b.minus(b.plus(quotient, b.cast(above, dtype)), b.cast(below, dtype))


def bucket_of(b: Builder, x: Value, boundaries: Array) -> Value:
    """How many of the boundaries are at most `x`."""
    # Counting down puts a NaN, which is below no boundary, in the last bin, as Keras does.
    below = b.cast(b.binary("less", b.expand_dims(x, -1), boundaries), DType.FLOAT32)
    return b.cast(b.minus(len(boundaries), b.reduce("sum", below, [-1])), DType.INT32)


def look_up(b: Builder, x: Value, mapping: dict[int, int], default: int) -> Value:
    """What each element of `x` maps to."""
    expect(bool(mapping), "its vocabulary is empty")
    keys, values = (np.array(list(column), np.int64) for column in (mapping, mapping.values()))
    low, high = min(mapping) - 1, max(mapping) + 1
    entries: Array
    if high - low <= max(_MAX_TABLE_SPAN, 8 * len(mapping)):
        entries = np.full(high - low + 1, default, np.int64)
        entries[keys - low] = values
        position = b.minus(b.binary("min", b.binary("max", x, low), high), low)
    else:
        # Column 0 stands for the default. Argmax takes the first of equal values, so it gives that
        # column only when no key matches.
        entries = np.array([default, *values], np.int64)
        hits = b.cast(b.binary("equal", b.expand_dims(x, -1), keys), DType.FLOAT32)
        hits = b.pad(hits, [(0, 0)] * x.rank + [(1, 0)])
        position = b.squeeze(b.add(ops.ArgReduce("max", x.rank), hits), -1)
    return b.add(ops.Gather(0), Weight.of(entries), position)
