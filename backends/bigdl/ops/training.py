"""The ops that only `--train` keeps, and the weights that BigDL cannot train as Keras does."""

from kcc.backends.bigdl.emitter import BigDLEmitter
from kcc.backends.bigdl.modules import Module
from kcc.backends.bigdl.ties import Tied
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.training.ties import repeated_roots
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op

table = OpTable()
table.lacks(ops.TrainingEffect, reason=lambda op, *_: f"BigDL cannot train with {op.what}")


def why_not_weights(op: Op, query: Query, *operands: Value) -> str | None:
    for weight in op.weights if query.settings.train and isinstance(op, ops.Load) else ():
        if weight.folded:
            return "its weights are transformed when it is loaded, and would train differently"
        if repeated_roots(weight):
            return "it holds copies of one weight, which BigDL would train apart"
        if weight.parameter and weight.trainable and weight.parameter.unsupported:
            return f"BigDL cannot train with {weight.parameter.unsupported}"
    return None


@table.op(Tied)
def tied(op: Tied, e: BigDLEmitter, weight: Value) -> Module:
    return e[weight]


def _why_not_dropout(op: ops.Dropout, query: Query, x: Value) -> str | None:
    return "BigDL's spatial dropout also scales at inference" if op.shared_axes else None


@table.op(ops.Dropout, why_illegal=_why_not_dropout)
def dropout(op: ops.Dropout, e: BigDLEmitter, x: Value) -> Module:
    return e.add("Dropout", e[x], initP=float(op.rate))


def _why_not_noise(op: ops.Noise, query: Query, x: Value) -> str | None:
    fits = op.kind == "add"
    return None if fits else "BigDL's GaussianDropout draws new noise in its backward pass"


@table.op(ops.Noise, why_illegal=_why_not_noise)
def noise(op: ops.Noise, e: BigDLEmitter, x: Value) -> Module:
    return e.add("GaussianNoise", e[x], stddev=float(op.amount))


def _why_not_penalty(op: ops.ActivityPenalty, query: Query, x: Value) -> str | None:
    return "BigDL does not divide an activity penalty by the batch size" if op.per_sample else None


@table.op(ops.ActivityPenalty, why_illegal=_why_not_penalty)
def activity_penalty(op: ops.ActivityPenalty, e: BigDLEmitter, x: Value) -> Module:
    copy = e.add("MulConstant", e[x], constant=1.0)  # its backward pass overwrites its input
    return e.add("ActivityRegularization", copy, l1=float(op.l1), l2=float(op.l2))
