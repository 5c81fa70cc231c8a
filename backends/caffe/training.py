"""Adds the losses to a network, and says how the solver must treat each of its weights."""

from __future__ import annotations

from collections import Counter
from typing import Any

from kcc.backends.caffe.emitter import Blob, CaffeEmitter, Layer
from kcc.backends.caffe.losses import add_loss, label_shape
from kcc.backends.caffe.ops.arithmetic import subtract
from kcc.backends.caffe.ops.effects import penalty
from kcc.backends.common.training.losses import Objective, plan_objectives
from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.common.training.solver import Decay, plan_solver, refuse_training
from kcc.backends.common.training.ties import Ties, find_ties, why_untrainable
from kcc.compiler.ir.weights import Parameter, Weight

_SOLVER_DEFAULTS: dict[str, Any] = {"snapshot_prefix": "snapshot", "solver_mode": "CPU"}


def add_training(
    e: CaffeEmitter, options: TrainingOptions
) -> tuple[dict[Blob, Objective], dict[str, Any]]:
    """Returns the blobs that take labels, each with its objective, and the solver's fields."""
    objectives = plan_objectives(e.graph, options.loss)
    solver = _SOLVER_DEFAULTS | plan_solver(e.graph, options)
    labels = _add_losses(e, objectives)
    _set_learning(e, solver)
    return dict(zip(labels, objectives, strict=True)), solver


def _add_losses(e: CaffeEmitter, objectives: list[Objective]) -> list[Blob]:
    labels = []
    for objective in objectives:
        suffix = f"_{objective.port.name}" if len(e.graph.outputs) > 1 else ""
        e.base_name, e.origin = f"label{suffix}", objective.port.name
        labels.append(e.add("Input", [], label_shape(objective)))
        e.base_name = f"loss{suffix}"
        add_loss(e, objective, labels[-1])
    return labels


def _set_learning(e: CaffeEmitter, solver: dict[str, Any]) -> None:
    """Freezes, ties and regularizes the weights, and sets the solver's decay to match."""
    layers = e.live_layers(e.losses)
    ties = find_ties(weight for layer in layers for weight in layer.weights)
    _check(e, layers, ties)
    owners = {owner: owner.parameter for owner in ties.owners.values() if owner.parameter}
    # Caffe clips before it adds the decay, and Keras after; so there the decay must be a loss.
    clips = solver.get("clip_gradients", -1) >= 0
    decay = Decay.plan(solver, () if clips else owners.values())
    for weight, parameter in owners.items():
        _add_penalty(e, weight, parameter if clips else decay.rest(parameter), ties)
    layers = e.live_layers(e.losses)
    uses = Counter(ties.owners.get(w, w) for layer in layers for w in layer.weights)
    names: dict[Weight, str] = {}
    for layer in layers:
        specs = layer.fields["param"] = []
        for weight in layer.weights:
            owner, spec = ties.owners.get(weight, weight), dict[str, Any]()
            if uses[owner] > 1 and (owner in owners or layer.type == "BatchNorm"):
                spec["name"] = names.setdefault(owner, f"shared_{len(names) + 1}")
            rate = (
                decay.multiplier(Parameter() if clips else owners[owner]) if owner in owners else 0
            )
            specs.append(spec | {"lr_mult": int(owner in owners), "decay_mult": rate})


def _add_penalty(e: CaffeEmitter, weight: Weight, parameter: Parameter, ties: Ties) -> None:
    """A regularizer that the solver lacks. Like the solver's own, it adds nothing to the log."""
    if parameter.l1 or parameter.l2:
        e.base_name = f"{weight.name}/penalty"
        blob = e.blob(weight)
        ties.owners[blob.layer.weights[0]] = weight
        total = penalty(e, blob, parameter.l1, parameter.l2)
        e.minimize(subtract(e, total, e.detach(total)), 1)


def _check(e: CaffeEmitter, layers: list[Layer], ties: Ties) -> None:
    uses = Counter(ties.owners.get(w, w) for layer in layers for w in layer.weights)
    reasons = []
    for layer in layers:
        found = [why_untrainable(weight, ties) for weight in layer.weights]
        if layer.type == "Scale" and e.batch_size == 1 and layer.weights:
            shared = layer.weights[0].trainable and uses[ties.owners[layer.weights[0]]] > 1
            found += ["a shared Scale loses gradients at batch size 1; use a larger one"] * shared
        reasons += [(layer.origin, reason) for reason in found if reason]
    refuse_training(e.graph, "caffe", reasons)
