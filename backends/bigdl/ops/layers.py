"""Matrix products, softmax and batch normalization as modules."""

from __future__ import annotations

from collections.abc import Callable

from kcc.backends.bigdl.emitter import BigDLEmitter
from kcc.backends.bigdl.modules import Module
from kcc.backends.bigdl.ties import tied_linear_as_matmul
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_constant_matrix, is_filled_with
from kcc.passes.decompose.regularizers import batchnorm_apart_from_scale

table = OpTable()


def with_bias(
    e: BigDLEmitter, bias: Value, axis: int, rank: int, build: Callable[[bool], Module], apart: bool
) -> Module:
    """Calls `build(own_bias)` for a module with or without its bias.

    In training, a bias that must be kept `apart` is added after the module.
    """
    if is_filled_with(bias, 0):
        return build(False)
    if not (e.training and apart):
        return build(True)
    along = tuple(bias.shape[0] if i == axis else 1 for i in range(rank))
    return e.add("CAddTable", build(False), e.reshape(e[bias], bias.shape, along))


def train_apart(kernel: Value, bias: Value) -> bool:
    """A module's parameters train together or not at all."""
    return kernel.weight.trainable != bias.weight.trainable


@table.op(ops.Linear, why_illegal=why_not_constants, prefer=[tied_linear_as_matmul])
def linear(op: ops.Linear, e: BigDLEmitter, x: Value, kernel: Value, bias: Value) -> Module:
    shape = e.result.shape
    rows = e.reshape(e[x], x.shape, (*shape[:-1], kernel.shape[0]))

    def build(own_bias: bool) -> Module:
        module = _linear(e, kernel.weight, *[bias.weight] * own_bias)
        return e.on_rows(module, rows, len(shape))

    return with_bias(e, bias, len(shape) - 1, len(shape), build, train_apart(kernel, bias))


@table.op(ops.MatMul)
def matmul(op: ops.MatMul, e: BigDLEmitter, left: Value, right: Value) -> Module:
    if is_constant_matrix(right):
        return e.on_rows(_linear(e, right.weight), e[left], left.rank)
    shape = e.result.shape
    leading = shape[:-2] if len(shape) <= 4 else (product(shape[:-2]),)
    factors = []
    for x in (left, right):
        full = (*shape[:-2], *x.shape[-2:])
        wide = e.broadcast(x, full, (left, right))
        factors.append(e.reshape(wide, full, (*leading, *x.shape[-2:])))
    return e.reshape(e.add("MM", *factors), (*leading, *shape[-2:]), shape)


@table.op(ops.Softmax)
def softmax(op: ops.Softmax, e: BigDLEmitter, x: Value) -> Module:
    return e.on_axis(e.module("LogSoftMax" if op.log else "SoftMax"), x, op.axis)


def _why_not_batch_norm(
    op: ops.BatchNorm, query: Query, x: Value, gamma: Value, beta: Value, *statistics: Value
) -> str | None:
    reason = why_not_constants(op, query, x, gamma, beta, *statistics)
    if reason or not query.settings.train:
        return reason
    trained = [value.weight.parameter for value in (gamma, beta) if value.weight.trainable]
    if op.frozen or train_apart(gamma, beta) or any(p and (p.l1 or p.l2) for p in trained):
        return "BigDL's batch normalization trains all its weights alike"
    return None


@table.op(ops.BatchNorm, why_illegal=_why_not_batch_norm, prefer=[batchnorm_apart_from_scale])
def batch_norm(
    op: ops.BatchNorm,
    e: BigDLEmitter,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
) -> Module:
    size = gamma.weight.size
    spatial = x.rank == 4 and op.axis == 1
    module = e.module(
        "SpatialBatchNormalization" if spatial else "BatchNormalization",
        gamma.weight,
        beta.weight,
        nOutput=size,
        eps=float(op.epsilon),
        momentum=1.0 - op.momentum,
        runningMean=mean.weight,
        runningVar=variance.weight,
        saveMean=Weight.zeros(size),
        saveStd=Weight.zeros(size),
    )
    module = e.holding(module, gamma.weight, beta.weight)
    return e.attach(module, e[x]) if spatial else e.on_axis(module, x, op.axis)


def _linear(e: BigDLEmitter, kernel: Weight, *bias: Weight) -> Module:
    fan_in, units = static(kernel.shape[-2:])
    module = e.module(
        "Linear",
        kernel.reshape(fan_in, units).transpose(1, 0),
        *bias,
        inputSize=fan_in,
        outputSize=units,
        withBias=bool(bias),
    )
    return e.holding(module, kernel, *bias)
