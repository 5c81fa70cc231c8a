"""Adaptive pooling, which is given the size of its output in place of a window."""

from kcc.compiler import ops
from kcc.compiler.errors import DynamicSizeError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, known
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.common import is_channels_first
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable, ranked

table = LayerTable()


@table.lowers(*ranked("AdaptiveAveragePooling{}D", "AdaptiveMaxPooling{}D"))
def adaptive_pooling(layer: Layer, b: Builder, x: Value) -> Value:
    fn = "max" if "Max" in layer.class_name else "mean"
    first = is_channels_first(layer)
    axes = ops.SpatialOp(channels_first=first).spatial_axes(x.rank)
    sizes = layer.ints("output_size", int(layer.class_name[-2]))
    expect(len(sizes) == len(axes) and min(sizes) > 0, f"cannot pool {x.shape} to {sizes}")
    space = known(x.shape[axis] for axis in axes)
    if space is None:
        raise DynamicSizeError("its windows depend on a size that is unknown")
    x = floats(b, x)
    even = tuple(1 if n % m else n // m for n, m in zip(space, sizes, strict=True))
    if max(even) > 1:
        x = b.add(ops.Pool(fn, even, even, ((0, 0),) * len(even), channels_first=first), x)
    for axis, n, m in zip(axes, space, sizes, strict=True):
        if n % m:
            windows = (b.slice(x, axis, i * n // m, -(-(i + 1) * n // m)) for i in range(m))
            x = b.concat([b.reduce(fn, cells, [axis], keepdims=True) for cells in windows], axis)
    return x
