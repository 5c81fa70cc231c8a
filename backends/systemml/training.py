"""Fits a model's loss, optimizer and regularizers to the little that Caffe2DML has."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kcc.backends.common.training.losses import Objective, plan_objectives
from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.common.training.solver import Decay, plan_solver, refuse_training
from kcc.backends.common.training.ties import find_ties, why_untrainable
from kcc.backends.systemml.emitter import Layer, Matrix
from kcc.backends.systemml.rows import row_shape, spans_the_row
from kcc.backends.systemml.sparse import Sparse
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph

_READ_FIELDS = {
    *("type", "base_lr", "momentum", "delta", "lr_policy", "gamma", "power", "stepsize"),
    *("weight_decay", "regularization_type", "max_iter", "display", "test_iter", "test_interval"),
    *("snapshot", "snapshot_prefix"),
}

_CAFFE = "--target caffe trains with more losses and solvers."


def plan_objective(graph: Graph, options: TrainingOptions) -> Objective:
    (objective,) = plan_objectives(graph, options.loss)
    loss, value = objective.loss, objective.port.value
    softmax = loss.name.endswith("categorical_crossentropy") and objective.logits
    flat = softmax and spans_the_row(value, objective.class_axis) and not loss.label_smoothing
    if not (flat or loss.name == "mse") or loss.weight <= 0:
        raise graph.info.unsupported(
            f"Caffe2DML cannot train this output with {loss.name}. It has "
            "two loss layers, which also make its predictions: mse, and the plain cross-entropy "
            "of one softmax over the whole output; choose one with --loss",
            other_targets=_CAFFE,
        )
    if loss.from_logits:
        graph.warn("Caffe2DML predicts with its loss layer, so it returns the output's softmax")
    if loss.name.startswith("sparse"):
        graph.warn("Caffe2DML counts classes from 1: add 1 to Keras's labels")
    return objective


def loss_scale(objective: Objective) -> float:
    """Caffe2DML cannot weight a loss, so it and its gradients are this many times Keras's."""
    size = math.prod(row_shape(objective.port.value))
    return (size / 2 if objective.loss.name == "mse" else 1) / objective.loss.weight


def plan_training(
    graph: Graph, options: TrainingOptions, objective: Objective, layers: Sequence[Layer]
) -> tuple[dict[str, Any], dict[Layer, list[dict[str, float]]]]:
    """The solver, and the `param` fields of each layer that it updates."""
    solver = _supported(graph, plan_solver(graph, options))
    updated = [layer for layer in layers if layer.matrices and layer.type != "BatchNorm"]
    weights = [layer.sources[0] for layer in updated if layer.sources]
    decay = Decay.plan(solver, [w.parameter for w in weights if w.parameter and w.trainable])
    _check_layers(graph, updated, decay)
    if any(layer.type in ("LSTM", "RNN") for layer in layers):
        graph.warn(
            "Caffe2DML trains an LSTM or RNN layer only on whole batches; drop the last rows"
        )
    excess = loss_scale(objective)
    rate = 1 / excess
    if solver["type"] == "AdaGrad":
        rate, solver["delta"] = 1, solver.get("delta", 1e-8) * excess

    def spec(matrix: Matrix) -> dict[str, float]:
        if isinstance(matrix, Sparse) or not (matrix.parameter and matrix.trainable):
            return {"lr_mult": 0, "decay_mult": 0}
        return {"lr_mult": rate, "decay_mult": decay.multiplier(matrix.parameter) * excess}

    return solver, {layer: list(map(spec, layer.matrices)) for layer in updated}


def _supported(graph: Graph, solver: dict[str, Any]) -> dict[str, Any]:
    if solver["type"] not in ("SGD", "Nesterov", "AdaGrad"):
        raise graph.info.unsupported(
            f"Caffe2DML has no working {solver['type']}; choose another with "
            "--optimizer sgd or --optimizer adagrad",
            other_targets=_CAFFE,
        )
    lacking = {
        f"lr_policy {solver['lr_policy']}": solver["lr_policy"] in ("multistep", "poly", "sigmoid"),
        "gradient clipping": solver.get("clip_gradients", -1) >= 0,
        "iter_size": solver.get("iter_size", 1) > 1,
    }
    if what := " or ".join(what for what, used in lacking.items() if used):
        raise graph.info.unsupported(
            f"Caffe2DML has no {what}; go without it by --optimizer or --solver",
            other_targets=_CAFFE,
        )
    if solver.get("test_iter") and not solver["display"]:
        raise UsageError("Caffe2DML validates only with --solver display=1 or more")
    if set(solver.get("snapshot_prefix", "")) & set('"\\'):
        raise UsageError("Caffe2DML pastes snapshot_prefix into a script: no quote or backslash")
    if solver["lr_policy"] != "fixed":
        graph.warn("Caffe2DML lowers the learning rate once an epoch, where Keras does each batch")
    if ignored := [key for key in solver if key not in _READ_FIELDS]:
        graph.warn(f"Caffe2DML ignores the solver's {', '.join(ignored)}")
    kept = {key: value for key, value in solver.items() if key in _READ_FIELDS}
    return {"snapshot_prefix": "snapshot"} | kept if solver.get("snapshot") else kept


def _check_layers(graph: Graph, layers: Sequence[Layer], decay: Decay) -> None:
    held = {layer: layer.sources for layer in layers if layer.sources}
    ties = find_ties(weight for weights in held.values() for weight in weights)
    uses = Counter(ties.owners[w] for weights in held.values() for w in weights if w.trainable)
    reasons = []
    for layer, weights in held.items():
        found = [why_untrainable(weight, ties) for weight in weights]
        if any(weight.trainable and uses[ties.owners[weight]] > 1 for weight in weights):
            found.append("Caffe2DML cannot tie the weights of a layer that is applied twice")
        *kernels, bias = (weight.parameter if weight.trainable else None for weight in weights)
        if len(set(kernels)) > 1:
            found.append("Caffe2DML has one matrix for both kernels, so they must be set alike")
        if bias and (bias.l1 or bias.l2):
            found.append("Caffe2DML never regularizes the bias of a recurrent layer")
        if kernels[0] and ((rest := decay.rest(kernels[0])).l1 or rest.l2):
            found.append("Caffe2DML regularizes with either L1 or L2, not both")
        reasons += [(layer.origin, reason) for reason in found if reason]
    refuse_training(graph, "systemml", reasons)
