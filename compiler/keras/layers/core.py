"""Dense, and the layers that change nothing."""

from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.activations import lower_activation
from kcc.compiler.keras.layers.common import bias_of, tensor_list
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import leaves
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()


@table.lowers("Dense", keeps_mask=True)
def dense(layer: Layer, b: Builder, x: Value) -> Value:
    expect(x.rank >= 2, f"it cannot take shape {x.shape}")
    units = layer.size("units")
    kernel = layer.weight("kernel", (x.shape[-1], units))
    return lower_activation(layer, b, b.linear(floats(b, x), kernel, bias_of(layer, units)))


@table.lowers("Identity", "TFDIdentity", "Layer", "ActivityRegularization")
def identity(layer: Layer, b: Builder, x: object) -> list[Value]:
    """ActivityRegularization needs no more, since `invoke` adds any layer's activity penalty."""
    layer.output_masks = layer.masks if layer.get("keep_mask", bool, True) else ()
    return tensor_list(list(leaves(x)))
