"""Dropout and noise, which act in training alone."""

import json

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.layers.common import is_channels_first, spatial_rank
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.registry import LayerTable, ranked

table = LayerTable()


def in_training(layer: Layer, b: Builder, op: ops.TrainingOnly, x: Value, amount: float) -> Value:
    """Adds an op that acts only in training, unless this call never trains."""
    return x if layer.training is False or not amount else b.add(op, x)


def effect_of(layer: str, what: str, **settings: object) -> ops.TrainingEffect:
    return ops.TrainingEffect(what, layer, json.dumps(settings))


@table.lowers("Dropout", keeps_mask=True)
def dropout(layer: Layer, b: Builder, x: Value) -> Value:
    rate = layer.get("rate", float)
    drawn = layer.get("noise_shape", list, None) or x.shape
    drawn = [*[1] * (x.rank - len(drawn)), *drawn]
    shared = [axis for axis in range(x.rank) if drawn[axis] == 1 and x.shape[axis] != 1]
    return in_training(layer, b, ops.Dropout(rate, tuple(shared)), x, rate)


@table.lowers(*ranked("SpatialDropout{}D"), keeps_mask=True)
def spatial_dropout(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("noise_shape")
    rate, first = layer.get("rate", float), 1 + is_channels_first(layer)
    shared = tuple(range(first, first + spatial_rank(layer, x)))
    return in_training(layer, b, ops.Dropout(rate, shared), x, rate)


@table.lowers("GaussianNoise", keeps_mask=True)
def gaussian_noise(layer: Layer, b: Builder, x: Value) -> Value:
    stddev = layer.get("stddev", float)
    return in_training(layer, b, ops.Noise("add", stddev), x, stddev)


@table.lowers("GaussianDropout", keeps_mask=True)
def gaussian_dropout(layer: Layer, b: Builder, x: Value) -> Value:
    rate = layer.get("rate", float)
    return in_training(layer, b, ops.Noise("multiply", rate), x, rate)


@table.lowers("AlphaDropout", keeps_mask=True)
def alpha_dropout(layer: Layer, b: Builder, x: Value) -> Value:
    layer.ignore("noise_shape")
    rate = layer.get("rate", float)
    return in_training(layer, b, effect_of("AlphaDropout", "alpha dropout", rate=rate), x, rate)
