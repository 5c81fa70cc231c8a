"""What acts only in training."""

from __future__ import annotations

import json

from kcc.backends.common.op_table import OpTable
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.ops.attention import with_dropped_weights
from kcc.backends.keras.ops.spatial import data_format, layer_layouts
from kcc.backends.keras.parameters import regularizer
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value

table = OpTable()


@table.op(ops.Dropout)
def dropout(op: ops.Dropout, e: KerasEmitter, x: Value) -> Tensor:
    space = x.rank - 2
    for layout in layer_layouts(x.rank):
        if op.shared_axes == tuple(layout.spatial_axes(x.rank)):
            config = data_format(layout) if space > 1 else {}
            return e.layer(f"SpatialDropout{space}D", x, rate=op.rate, **config)
    drawn = [1 if axis in op.shared_axes else None for axis in range(x.rank)]
    return e.layer("Dropout", x, rate=op.rate, noise_shape=drawn if op.shared_axes else None)


@table.op(ops.Noise)
def noise(op: ops.Noise, e: KerasEmitter, x: Value) -> Tensor:
    if op.kind == "multiply":
        return e.layer("GaussianDropout", x, rate=op.amount)
    if op.amount <= 1:
        return e.layer("GaussianNoise", x, stddev=op.amount)
    # Keras 3 takes no larger deviation.
    unit = e.layer("GaussianNoise", e.function("ZerosLike", e[x]), stddev=1.0)
    return e.function("Add", x, e.function("Multiply", unit, op.amount))


@table.op(ops.ActivityPenalty)
def activity_penalty(op: ops.ActivityPenalty, e: KerasEmitter, x: Value) -> Tensor:
    if not op.per_sample:
        e.graph.warn(
            f"layer {e.origin!r}: Keras 3 divides an activity penalty by the batch size, "
            "which the Keras that saved this model did not"
        )
    if (layer := e.open_layer(x)) and not e[x].call.stepwise:
        return e.redo(x, operation=layer.having(activity_regularizer=regularizer(op.l1, op.l2)))
    return e.layer("ActivityRegularization", x, l1=op.l1, l2=op.l2)


@table.op(ops.TrainingEffect)
def training_effect(op: ops.TrainingEffect, e: KerasEmitter, x: Value) -> Tensor:
    """An effect that is not kept, here or by the recurrent layer after it, is reported."""
    settings, y = json.loads(op.settings), None
    if op.layer == "Attention":
        y = with_dropped_weights(e, x, settings["dropout"])
    elif op.layer not in ("", "RNN"):
        y = e.layer(op.layer, x, **settings)
    if y:
        e.kept_effects.add(e.node)
    return y or e[x]
