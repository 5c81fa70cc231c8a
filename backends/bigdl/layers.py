"""Products, normalisations and training-only ops as modules."""

from __future__ import annotations

from collections.abc import Callable

from kcc.backends.bigdl.modules import Module
from kcc.backends.bigdl.net import Net, writes
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.analysis.constants import is_filled_with


def with_bias(
    net: Net, bias: Value, axis: int, rank: int, build: Callable[[bool], Module], apart: bool
) -> Module:
    """`build(own_bias)`. In training, a bias that must be `apart` is added after the module."""
    if is_filled_with(bias, 0):
        return build(False)
    if not (net.training and apart):
        return build(True)
    along = tuple(bias.shape[0] if i == axis else 1 for i in range(rank))
    return net.add("CAddTable", build(False), net.reshape(net[bias], bias.shape, along))


def train_apart(kernel: Value, bias: Value) -> bool:
    """A module's parameters train together or not at all."""
    return kernel.weight.trainable != bias.weight.trainable


@writes(ops.Linear)
def linear(op: ops.Linear, net: Net, x: Value, kernel: Value, bias: Value) -> Module:
    shape = op.infer(x.type, kernel.type, bias.type).shape
    rows = net.reshape(net[x], x.shape, (*shape[:-1], kernel.shape[0]))

    def build(own_bias: bool) -> Module:
        module = _linear(net, kernel.weight, *[bias.weight] * own_bias)
        return net.on_rows(module, rows, len(shape))

    return with_bias(net, bias, len(shape) - 1, len(shape), build, train_apart(kernel, bias))


@writes(ops.MatMul)
def matmul(op: ops.MatMul, net: Net, left: Value, right: Value) -> Module:
    if right.is_constant and product(right.shape[:-2]) == 1:
        return net.on_rows(_linear(net, right.weight), net[left], left.rank)
    shape = op.infer(left.type, right.type).shape
    leading = shape[:-2] if len(shape) <= 4 else (product(shape[:-2]),)
    factors = []
    for x in (left, right):
        full = (*shape[:-2], *x.shape[-2:])
        wide = net.broadcast(x, full, (left, right))
        factors.append(net.reshape(wide, full, (*leading, *x.shape[-2:])))
    return net.reshape(net.add("MM", *factors), (*leading, *shape[-2:]), shape)


@writes(ops.Softmax)
def softmax(op: ops.Softmax, net: Net, x: Value) -> Module:
    return net.on_axis(net.module("LogSoftMax" if op.log else "SoftMax"), x, op.axis)


@writes(ops.BatchNorm)
def batch_norm(
    op: ops.BatchNorm, net: Net, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value
) -> Module:
    size = gamma.weight.size
    spatial = x.rank == 4 and op.axis == 1
    module = net.module(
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
    module = net.holding(module, gamma.weight, beta.weight)
    return net.attach(module, net[x]) if spatial else net.on_axis(module, x, op.axis)


@writes(ops.Dropout)
def dropout(op: ops.Dropout, net: Net, x: Value) -> Module:
    return net.add("Dropout", net[x], initP=float(op.rate))


@writes(ops.Noise)
def noise(op: ops.Noise, net: Net, x: Value) -> Module:
    return net.add("GaussianNoise", net[x], stddev=float(op.amount))


@writes(ops.ActivityPenalty)
def activity_penalty(op: ops.ActivityPenalty, net: Net, x: Value) -> Module:
    copy = net.add("MulConstant", net[x], constant=1.0)  # its backward pass overwrites its input
    return net.add("ActivityRegularization", copy, l1=float(op.l1), l2=float(op.l2))


def _linear(net: Net, kernel: Weight, *bias: Weight) -> Module:
    fan_in, units = static(kernel.shape[-2:])
    module = net.module(
        "Linear",
        kernel.reshape(fan_in, units).transpose(1, 0),
        *bias,
        inputSize=fan_in,
        outputSize=units,
        withBias=bool(bias),
    )
    return net.holding(module, kernel, *bias)
