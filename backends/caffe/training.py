"""Adds the losses to a network, and says how the solver must treat each of its weights."""

from __future__ import annotations

from collections import Counter
from typing import Any

from kcc.backends.caffe.arithmetic import subtract
from kcc.backends.caffe.effects import penalty
from kcc.backends.caffe.losses import add_loss, label_shape
from kcc.backends.caffe.net import Blob, Layer, Net, live_layers
from kcc.backends.common.prototxt import Symbol
from kcc.backends.common.training.losses import Objective, plan_objectives
from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.common.training.solver import Decay, plan_solver, refuse_training
from kcc.backends.common.training.ties import Ties, find_ties, why_untrainable
from kcc.compiler.ir.weights import Parameter, Weight

_SOLVER_DEFAULTS: dict[str, Any] = {"snapshot_prefix": "snapshot", "solver_mode": Symbol("CPU")}


def add_training(
    net: Net, options: TrainingOptions
) -> tuple[dict[Blob, Objective], dict[str, Any]]:
    """Returns the blobs that take labels, each with its objective, and the solver's fields."""
    objectives = plan_objectives(net.graph, options.loss)
    solver = _SOLVER_DEFAULTS | plan_solver(net.graph, options)
    labels = _add_losses(net, objectives)
    _set_learning(net, solver)
    return dict(zip(labels, objectives, strict=True)), solver


def _add_losses(net: Net, objectives: list[Objective]) -> list[Blob]:
    labels = []
    for objective in objectives:
        suffix = f"_{objective.port.name}" if len(net.graph.outputs) > 1 else ""
        net.stem, net.origin = f"label{suffix}", objective.port.name
        labels.append(net.add("Input", [], label_shape(objective)))
        net.stem = f"loss{suffix}"
        add_loss(net, objective, labels[-1])
    return labels


def _set_learning(net: Net, solver: dict[str, Any]) -> None:
    """Freezes, ties and regularizes the weights, and sets the solver's decay to match."""
    layers = live_layers(net.layers, net.losses)
    ties = find_ties(weight for layer in layers for weight in layer.weights)
    _check(net, layers, ties)
    owners = {owner: owner.parameter for owner in ties.owners.values() if owner.parameter}
    # Caffe clips before it adds the decay, and Keras after; so there the decay must be a loss.
    clips = solver.get("clip_gradients", -1) >= 0
    decay = Decay.plan(solver, () if clips else owners.values())
    for weight, parameter in owners.items():
        _add_penalty(net, weight, parameter if clips else decay.rest(parameter), ties)
    layers = live_layers(net.layers, net.losses)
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


def _add_penalty(net: Net, weight: Weight, parameter: Parameter, ties: Ties) -> None:
    """A regularizer that the solver lacks. Like the solver's own, it adds nothing to the log."""
    if parameter.l1 or parameter.l2:
        net.stem = f"{weight.name}/penalty"
        blob = net.blob(weight)
        ties.owners[blob.layer.weights[0]] = weight
        total = penalty(net, blob, parameter.l1, parameter.l2)
        net.minimize(subtract(net, total, net.detach(total)), 1)


def _check(net: Net, layers: list[Layer], ties: Ties) -> None:
    uses = Counter(ties.owners.get(w, w) for layer in layers for w in layer.weights)
    reasons = []
    for layer in layers:
        found = [why_untrainable(weight, ties) for weight in layer.weights]
        if layer.type == "Scale" and net.batch_size == 1 and layer.weights:
            shared = layer.weights[0].trainable and uses[ties.owners[layer.weights[0]]] > 1
            found += ["a shared Scale loses gradients at batch size 1; use a larger one"] * shared
        reasons += [(layer.origin, reason) for reason in found if reason]
    refuse_training(net.graph, "caffe", reasons)
