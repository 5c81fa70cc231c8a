"""Keras's losses as Caffe layers, scaled to give the same value and the same gradient."""

from __future__ import annotations

from kcc.backends.caffe.arithmetic import above, clip, divide, eltwise, subtract
from kcc.backends.caffe.effects import mean, penalty
from kcc.backends.caffe.movement import reshape
from kcc.backends.caffe.net import Blob, Net
from kcc.backends.caffe.reduction import log_softmax, reduce
from kcc.backends.common.training.losses import Objective
from kcc.compiler.ir.types import Shape, product, static

_EPSILON = 1e-7
"""Keras keeps a probability this far from 0 and 1 before it takes a logarithm."""


def label_shape(objective: Objective) -> Shape:
    shape, axis = objective.port.value.shape, objective.class_axis
    sparse = objective.loss.name.startswith("sparse")
    return (*shape[:axis], *shape[axis + 1 :]) if sparse else shape


def add_loss(net: Net, objective: Objective, data: Blob) -> None:
    """`data` holds the labels, in any shape that has the right number for each sample."""
    loss, output = objective.loss, net.blobs[objective.port.value]
    logits = net.blobs[objective.logits] if objective.logits else None
    labels = net.add("Reshape", [data], shape={"dim": (-1, *data.shape[1:])})
    (size,) = static([product(output.shape[1:])])
    if loss.name == "mse":
        if output.rank > 4:  # which EuclideanLoss aborts on
            output, labels = (reshape(net, x, (x.shape[0], size)) for x in (output, labels))
        term, factor = net.add("EuclideanLoss", [output, labels], ()), 2 / size
    elif loss.name == "mae":
        term, factor = mean(net, net.add("AbsVal", [subtract(net, output, labels)])), 1
    elif loss.name.endswith("hinge"):
        labels = _signed(net, labels) if loss.signs_binary_labels else labels
        margin = net.add("ReLU", [net.power(eltwise(net, "PROD", output, labels), -1, 1)])
        term, factor = mean(net, margin if loss.name == "hinge" else net.power(margin, power=2)), 1
    elif loss.name == "binary_crossentropy":
        bottoms = [logits or _log_odds(net, output), _smoothed(net, objective, labels, 2)]
        term, factor = net.add("SigmoidCrossEntropyLoss", bottoms, ()), 1 / size
    elif loss.name == "categorical_crossentropy":
        term, factor = _categorical(net, objective, output, logits, labels), 1
    else:
        bottoms = [logits or net.add("Log", [_clipped(net, output)]), labels]
        term, factor = net.add("SoftmaxWithLoss", bottoms, (), axis=objective.class_axis), 1
    net.minimize(term, factor * loss.weight)


def _categorical(
    net: Net, objective: Objective, output: Blob, logits: Blob | None, labels: Blob
) -> Blob:
    """Spelt out, since SoftmaxWithLoss takes only class numbers and labels may be soft."""
    axis = objective.class_axis
    (classes,) = static([output.shape[axis]])
    if logits:
        logs = log_softmax(net, logits, axis)
    else:
        shares = divide(net, output, reduce(net, "sum", output, [axis]))
        logs = net.add("Log", [_clipped(net, shares)])
    term = mean(net, eltwise(net, "PROD", logs, _smoothed(net, objective, labels, classes)))
    term.layer.settings["coeff"] = -classes
    return term


def _clipped(net: Net, probabilities: Blob) -> Blob:
    return clip(net, probabilities, _EPSILON, 1 - _EPSILON)


def _log_odds(net: Net, probabilities: Blob) -> Blob:
    safe = _clipped(net, probabilities)
    return subtract(net, net.add("Log", [safe]), net.add("Log", [net.power(safe, -1, 1)]))


def _smoothed(net: Net, objective: Objective, labels: Blob, classes: int) -> Blob:
    amount = objective.loss.label_smoothing
    return net.power(labels, 1 - amount, amount / classes) if amount else labels


def _signed(net: Net, labels: Blob) -> Blob:
    """`2 * labels - 1` if every label in the batch is 0 or 1, and otherwise the labels."""
    less_one = net.power(labels, shift=-1)
    strays = penalty(net, eltwise(net, "PROD", labels, less_one), 1, 0)
    change = net.add("Scale", [less_one, net.power(above(net, strays), -1, 1)], axis=0)
    return eltwise(net, "SUM", labels, change)
