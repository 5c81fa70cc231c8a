"""Embedding and Masking, the layers that create masks."""

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.builders.casts import as_ids, floats
from kcc.compiler.keras.layers.common import numbers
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
    x, value = floats(b, x), numbers(layer, "mask_value")  # one in all, or one for each feature
    if value is not None and np.isnan(value).any():  # nothing equals it
        return x
    apart = b.minus(x, value) if value is not None and value.any() else x
    distances = b.unary("abs", apart)
    real = b.binary("greater", b.reduce("max", distances, [-1]), 0.0)
    layer.output_masks = [real]
    return x if apart is x else b.times(x, b.expand_dims(floats(b, real), -1))
