"""Keras's losses as Caffe layers, scaled to give the same value and the same gradient."""

from __future__ import annotations

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import above, clip, divide, eltwise, subtract
from kcc.backends.caffe.ops.effects import mean, penalty
from kcc.backends.caffe.ops.reduction import log_softmax, reduce
from kcc.backends.common.training.losses import Objective
from kcc.compiler.ir.types import Shape, product, static

_EPSILON = 1e-7
"""Keras keeps a probability this far from 0 and 1 before it takes a logarithm."""


def label_shape(objective: Objective) -> Shape:
    shape, axis = objective.port.value.shape, objective.class_axis
    sparse = objective.loss.name.startswith("sparse")
    return (*shape[:axis], *shape[axis + 1 :]) if sparse else shape


def add_loss(e: CaffeEmitter, objective: Objective, data: Blob) -> None:
    """`data` holds the labels, in any shape that has the right number for each sample."""
    loss, output = objective.loss, e[objective.port.value]
    logits = e[objective.logits] if objective.logits else None
    labels = e.add("Reshape", [data], shape={"dim": (-1, *data.shape[1:])})
    (size,) = static([product(output.shape[1:])])
    if loss.name == "mse":
        if output.rank > 4:  # which EuclideanLoss aborts on
            output, labels = (e.reshape(x, (x.shape[0], size)) for x in (output, labels))
        term, factor = e.add("EuclideanLoss", [output, labels], ()), 2 / size
    elif loss.name == "mae":
        term, factor = mean(e, e.add("AbsVal", [subtract(e, output, labels)])), 1
    elif loss.name.endswith("hinge"):
        labels = _signed(e, labels) if loss.signs_binary_labels else labels
        margin = e.add("ReLU", [e.power(eltwise(e, "PROD", output, labels), -1, 1)])
        term, factor = mean(e, margin if loss.name == "hinge" else e.power(margin, power=2)), 1
    elif loss.name == "binary_crossentropy":
        bottoms = [logits or _log_odds(e, output), _smoothed(e, objective, labels, 2)]
        term, factor = e.add("SigmoidCrossEntropyLoss", bottoms, ()), 1 / size
    elif loss.name == "categorical_crossentropy":
        term, factor = _categorical(e, objective, output, logits, labels), 1
    else:
        bottoms = [logits or e.add("Log", [_clipped(e, output)]), labels]
        term, factor = e.add("SoftmaxWithLoss", bottoms, (), axis=objective.class_axis), 1
    e.minimize(term, factor * loss.weight)


def _categorical(
    e: CaffeEmitter, objective: Objective, output: Blob, logits: Blob | None, labels: Blob
) -> Blob:
    """Spelt out, since SoftmaxWithLoss takes only class numbers and labels may be soft."""
    axis = objective.class_axis
    (classes,) = static([output.shape[axis]])
    if logits:
        logs = log_softmax(e, logits, axis)
    else:
        shares = divide(e, output, reduce(e, "sum", output, [axis]))
        logs = e.add("Log", [_clipped(e, shares)])
    term = mean(e, eltwise(e, "PROD", logs, _smoothed(e, objective, labels, classes)))
    term.layer.settings["coeff"] = -classes
    return term


def _clipped(e: CaffeEmitter, probabilities: Blob) -> Blob:
    return clip(e, probabilities, _EPSILON, 1 - _EPSILON)


def _log_odds(e: CaffeEmitter, probabilities: Blob) -> Blob:
    safe = _clipped(e, probabilities)
    return subtract(e, e.add("Log", [safe]), e.add("Log", [e.power(safe, -1, 1)]))


def _smoothed(e: CaffeEmitter, objective: Objective, labels: Blob, classes: int) -> Blob:
    amount = objective.loss.label_smoothing
    return e.power(labels, 1 - amount, amount / classes) if amount else labels


def _signed(e: CaffeEmitter, labels: Blob) -> Blob:
    """`2 * labels - 1` if every label in the batch is 0 or 1, and otherwise the labels."""
    less_one = e.power(labels, shift=-1)
    strays = penalty(e, eltwise(e, "PROD", labels, less_one), 1, 0)
    change = e.add("Scale", [less_one, e.power(above(e, strays), -1, 1)], axis=0)
    return eltwise(e, "SUM", labels, change)
