"""The ops that act in training alone: dropout, noise and activity penalties."""

from __future__ import annotations

import math

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import combine, eltwise
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.caffe.ops.movement import take
from kcc.backends.common.checks import training_effect
from kcc.backends.common.op_table import OpTable
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value

table = OpTable()


@table.op(ops.Dropout, why_illegal=cuts_the_batch)
def emit_dropout(op: ops.Dropout, e: CaffeEmitter, x: Value) -> Blob:
    blob = sample = e[x]
    if op.rate == 0:
        return blob
    if not op.shared_axes:
        return e.add("Dropout", [blob], dropout_ratio=float(op.rate))
    for axis in op.shared_axes:
        sample = take(e, sample, axis, [0])
    mask = e.add("Dropout", [e.power(sample, 0, 1)], dropout_ratio=float(op.rate))
    dropped = combine(e, "mul", blob, mask)
    dropped.layer.training_only = True
    return dropped


@table.op(ops.Noise)
def emit_noise(op: ops.Noise, e: CaffeEmitter, x: Value) -> Blob:
    blob, adds = e[x], op.kind == "add"
    if op.amount == 0:
        return blob
    mean, spread = (0.0, op.amount) if adds else (1.0, math.sqrt(op.amount / (1 - op.amount)))
    shape = {"dim": e.declared(blob.shape)}
    filler = {"type": "gaussian", "mean": mean, "std": float(spread)}
    noise = e.add("DummyData", [], blob.shape, shape=shape, data_filler=filler)
    noise.layer.test_settings = {"shape": shape, "data_filler": {"type": "constant", "value": mean}}
    noisy = eltwise(e, "SUM" if adds else "PROD", blob, noise)
    noisy.layer.training_only = True
    return noisy


def penalty(e: CaffeEmitter, x: Blob, l1: float, l2: float, axis: int = 0) -> Blob:
    """`l1 * sum(|x|) + l2 * sum(x * x)` over the axes from `axis` on."""
    terms = [
        e.add("Reduction", [x], x.shape[:axis], operation=name, axis=axis, coeff=size)
        for name, size in (("ASUM", float(l1)), ("SUMSQ", float(l2)))
        if size
    ]
    return eltwise(e, "SUM", *terms) if len(terms) > 1 else terms[0]


def mean(e: CaffeEmitter, x: Blob) -> Blob:
    return e.add("Reduction", [x], (), operation="MEAN")


@table.op(ops.ActivityPenalty)
def emit_activity_penalty(op: ops.ActivityPenalty, e: CaffeEmitter, x: Value) -> Blob:
    blob = e[x]
    if op.l1 or op.l2:
        total = penalty(e, blob, op.l1, op.l2, axis=int(op.per_sample))
        e.minimize(mean(e, total) if op.per_sample else total, 1)
    return blob


table.lacks(ops.TrainingEffect, reason=training_effect)
