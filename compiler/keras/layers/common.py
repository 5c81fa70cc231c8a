"""Steps that many lowerings share."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler.errors import TypeRuleError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array, expect
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.lowering.layer import Layer


def spatial_rank(layer: Layer, x: Value, other_axes: int = 2) -> int:
    """The number of spatial axes in the class name, as in Conv2D. It is checked against `x`."""
    rank = next(int(char) for char in layer.class_name if char.isdigit())
    expect(x.rank == rank + other_axes, f"it needs rank {rank + other_axes}, not shape {x.shape}")
    return rank


def is_channels_first(layer: Layer) -> bool:
    formats = ("channels_last", "channels_first")
    return layer.choice("data_format", formats, "channels_last") == "channels_first"


def numbers(layer: Layer, key: str, dtype: Any = np.float32) -> Array | None:
    """A config value that is a number, nested lists of them, or a serialized array."""
    value = layer.get(key, object, None)
    try:
        return None if value is None else np.array(value, dtype)
    except (TypeError, ValueError, OverflowError):
        raise TypeRuleError(f"its {key!r} is not an array of numbers") from None


def bias_of(layer: Layer, *shape: int) -> Weight:
    return layer.weight("bias", shape) if layer.get("use_bias", bool, True) else Weight.zeros(shape)


def tensor_list(given: Any, count: int | None = None) -> list[Value]:
    """An argument that must be a list of tensors, or a single one."""
    tensors = list(given) if isinstance(given, list | tuple) else [given]
    expect(bool(tensors) and all(isinstance(x, Value) for x in tensors), "it takes only tensors")
    expect(count in (None, len(tensors)), f"it takes {count} tensors, not {len(tensors)}")
    return tensors


def trailing_axes(b: Builder, mask: Value, rank: int) -> Value:
    """A mask with axes of size 1 added at its end, to broadcast to a tensor of `rank`."""
    expect(mask.rank <= rank, f"a mask of shape {mask.shape} does not suit rank {rank}")
    return b.reshape(mask, mask.shape + (1,) * (rank - mask.rank))


def any_along(b: Builder, flags: Value, axis: int) -> Value:
    return b.binary("greater", b.reduce("max", floats(b, flags), [axis]), 0.0)
