"""Activations, sums, and the ops that act only in training. Every element is a double."""

from kcc.backends.common.checks import training_effect
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml import emulation
from kcc.backends.systemml.builders.arithmetic import (
    affine,
    constant_last,
    fixed,
    full,
    times_constant,
)
from kcc.backends.systemml.builders.channels import scaled
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.rows import row_shape
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.regularizers import penalty_over_whole_batch

table = OpTable()


_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "TanH"}


def _why_not_unary(op: ops.Unary, query: Query, x: Value) -> str | None:
    computed = op.fn in _ACTIVATIONS or op.fn in emulation.UNARY
    return None if computed else f"no Caffe2DML layer computes {op.fn}"


@table.op(
    ops.Unary,
    why_illegal=_why_not_unary,
    prefer=[
        emulation.elu_as_sigmoid,
        emulation.softplus_as_sigmoids,
        emulation.power_as_exp.when(lambda node: node.op != ops.Unary("power", 2.0)),
    ],
)
def emit_unary(op: ops.Unary, e: SystemMLEmitter, x: Value) -> Layer:
    if op.fn in _ACTIVATIONS:
        return e.add(_ACTIVATIONS[op.fn], [full(e, x)])
    return emulation.UNARY[op.fn](e, full(e, x))


def _sum(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    left, right = constant_last(e, left, right)
    x, offset = emulation.summand(e, left), fixed(e, right)
    if offset and offset.size < x.size:
        return affine(e, x, row_shape(e.result), Weight.ones(offset.shape), offset)
    return e.sum([x, emulation.summand(e, right)])


def _difference(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    return e.sum([emulation.summand(e, left), scaled(e, emulation.summand(e, right), -1.0)])


def _product(e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    left, right = constant_last(e, left, right)
    if factor := fixed(e, right):
        return times_constant(e, full(e, left), factor)
    return emulation.BINARY["mul"](e, left, right)


_BINARY = emulation.BINARY | {"add": _sum, "sub": _difference, "mul": _product}


def _why_not_binary(op: ops.Binary, query: Query, left: Value, right: Value) -> str | None:
    return None if op.fn in _BINARY else f"no Caffe2DML layer computes {op.fn}"


@table.op(ops.Binary, why_illegal=_why_not_binary)
def emit_binary(op: ops.Binary, e: SystemMLEmitter, left: Value, right: Value) -> Layer:
    return _BINARY[op.fn](e, left, right)


def _why_not_dropout(op: ops.Dropout, query: Query, x: Value) -> str | None:
    return "Caffe2DML's Dropout draws for each element" if op.shared_axes and op.rate else None


@table.op(ops.Dropout, why_illegal=_why_not_dropout)
def emit_dropout(op: ops.Dropout, e: SystemMLEmitter, x: Value) -> Layer:
    """Its ratio is the share that is kept.

    SystemML's compiler takes its gradient to have no rows, and an Upsample's backward pass stops on
    that, unless an activation lies between them.
    """
    if not op.rate:
        return e[x]

    def dropout(source: Layer) -> Layer:
        return e.add("Dropout", [source], dropout_ratio=1.0 - op.rate)

    exposed = e[x].type not in _ACTIVATIONS.values() and any(
        layer.type == "Upsample" for layer in e.live_layers([e[x]])
    )
    return emulation.behind_activation(e, e[x], dropout) if exposed else dropout(e[x])


table.lacks(ops.Noise, reason="Caffe2DML has no layer that draws normal noise")
table.lacks(
    ops.ActivityPenalty,
    reason="Caffe2DML has one loss layer, and so no activity regularizer",
    avoid=[penalty_over_whole_batch],
)
table.lacks(ops.TrainingEffect, reason=training_effect)
