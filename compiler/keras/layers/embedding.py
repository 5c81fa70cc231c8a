"""Embedding and Masking, the layers that create masks."""

import math

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders.casts import as_ids, floats
from kcc.compiler.keras.layers.noise import in_training
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable

table = LayerTable()


@table.lowers("Embedding")
def embedding(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("input_length", "sparse")
    embeddings = layer.weight("embeddings", (layer.size("input_dim"), layer.size("output_dim")))
    if layer.get("mask_zero", bool, False):
        layer.output_masks = [b.binary("not_equal", floats(b, x), 0.0)]
    y = b.add(ops.Gather(0), embeddings, as_ids(b, x))
    rate = layer.get("dropout", float, 0.0)
    return in_training(layer, b, ops.TrainingEffect("dropout of whole embeddings"), y, rate)


@table.lowers("Masking")
def masking(layer: Layer, b: Builder, x: Value) -> Value:
    x, value = floats(b, x), layer.get("mask_value", float, 0.0)
    if math.isnan(value):  # nothing equals it
        return x
    distances = b.unary("abs", b.minus(x, value) if value else x)
    real = b.binary("greater", b.reduce("max", distances, [-1]), 0.0)
    layer.output_masks = [real]
    return b.times(x, b.expand_dims(floats(b, real), -1)) if value else x
