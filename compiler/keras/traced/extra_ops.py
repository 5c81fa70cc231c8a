"""Ops of TensorFlow that the table of functions lacks, since only a traced graph has them.

Each function takes the op's operands, and then its attributes as keywords, with their defaults.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, DType, expect, static
from kcc.compiler.keras.builders.integers import look_up
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.images import resample
from kcc.compiler.keras.functions.values import integer, integers, refuse, shape_of
from kcc.compiler.keras.traced.messages import array_of
from kcc.compiler.keras.traced.patterns import with_number
from kcc.compiler.keras.traced.program import Table
from kcc.compiler.keras.traced.reasons import OTHER_TABLE

_RESIZE_METHODS = {"triangle": "bilinear", "keyscubic": "bicubic"}


def _find_in_table(c: Context, found: Any, x: Any, default: Any, **types: str) -> Value:
    if not isinstance(found, Table) or not set(types.values()) <= {"int32", "int64"}:
        refuse(OTHER_TABLE)
    keys, values = (array_of(column).ravel().tolist() for column in (found.keys, found.values))
    mapping = dict(zip(keys, values, strict=True))
    result = look_up(c.b, c.b.cast(c.tensor(x), DType.INT64), mapping, integer(default))
    return c.b.cast(result, DType(types["Tout"]))


def _bincount(c: Context, x: Any, size: Any, weights: Any, binary_output: bool = False) -> Value:
    ids = c.tensor(x)
    hot = c.b.add(ops.OneHot(_bin_count(size)), ids)
    is_weighted = isinstance(weights, Value) or weights.size
    dtype = weights.type.dtype if isinstance(weights, Value) else DType(weights.dtype.name)
    if is_weighted and not binary_output:
        hot = c.b.times(hot, c.b.expand_dims(c.real(weights), -1))
    return c.b.cast(c.b.reduce("max" if binary_output else "sum", hot, [ids.rank - 1]), dtype)


def _bin_count(size: Any) -> int:
    """Keras fixes it as `min(count, max(count, largest id + 1))`."""
    if not isinstance(size, Value):
        return integer(size)
    inner, most = with_number(size, "min") or (size, None)
    _, least = with_number(inner, "max") or (None, None)
    if most is None or least is None or least < most:
        refuse("its number of bins depends on the data; give it `minlength` and `maxlength`")
    return int(most)


def _resize_area(c: Context, x: Any, size: Any, align_corners: bool = False) -> Value:
    return resample(c, c.real(x), size, "area", "corners" if align_corners else "half_pixel")


def _scale_and_translate(
    c: Context,
    x: Any,
    size: Any,
    scale: Any,
    shift: Any,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    """`tf.image.resize` is traced as this op for antialiasing, and for its rarer methods."""
    images = c.real(x)
    ratios = np.divide(integers(size), static(images.shape[1:3]))
    is_resize = np.allclose(c.array(scale), ratios, 1e-6, 0) and not c.array(shift).any()
    if not is_resize or (kernel_type in _RESIZE_METHODS and not antialias):
        refuse("kcc takes this op only as `tf.image.resize` uses it")
    method = _RESIZE_METHODS.get(kernel_type, kernel_type)
    return resample(c, images, size, method, "half_pixel", antialias)


def _fake_quantize(
    c: Context, x: Any, low: Any, high: Any, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """Rounds to evenly spaced levels from about `low` to `high`, shifted so that zero is one."""
    start, stop = (np.atleast_1d(_fixed_numbers(c, bound)) for bound in (low, high))
    expect(2 <= num_bits <= 16 and bool(np.all(start < stop)), "its range is empty")
    count = (1 << num_bits) - 1 - narrow_range
    step = (stop - start) / np.float32(count)
    below_zero = np.clip(np.floor(narrow_range - start / step + 0.5) - narrow_range, 0, count)
    level = c.b.unary("floor", c.b.plus(c.b.times(c.real(x), c.tensor(1 / step)), 0.5))
    level = c.b.binary("max", level, c.tensor(-below_zero))
    return c.b.times(c.b.binary("min", level, c.tensor(count - below_zero)), c.tensor(step))


def _fake_quantize_to_attributes(c: Context, x: Any, **attributes: Any) -> Value:
    low, high = attributes.pop("min", -6.0), attributes.pop("max", 6.0)
    return _fake_quantize(c, x, low, high, **attributes)


def _fixed_numbers(c: Context, x: Any) -> Array:
    return x.weight.read() if isinstance(x, Value) and x.is_constant else c.array(x)


OPS: Mapping[str, table.Implementation] = {
    "DenseBincount": _bincount,
    "FakeQuantWithMinMaxArgs": _fake_quantize_to_attributes,
    "FakeQuantWithMinMaxVars": _fake_quantize,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quantize,
    "LookupTableFindV2": _find_in_table,
    "ResizeArea": _resize_area,
    "ResourceGatherNd": lambda c, x, indices, dtype: table.call(
        c, "raw.GatherNd", [x, indices], {}
    ),
    "ScaleAndTranslate": _scale_and_translate,
    "ShapeN": lambda c, *tensors, out_type=None: [shape_of(c.tensor(x)) for x in tensors],
}
