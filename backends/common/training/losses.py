"""Matches a model's losses with its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from kcc.backends.common.training.flags import parse_losses
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Port, Value
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.training_spec import CROSSENTROPIES, Loss, Losses, LossWeights


class Objective(NamedTuple):
    port: Port
    loss: Loss
    logits: Value | None
    """For a cross-entropy, what its sigmoid or softmax is applied to, if the graph has that."""

    @property
    def class_axis(self) -> int:
        return self.port.perm.index(self.port.value.rank - 1)


def plan_objectives(graph: Graph, given: str | None) -> list[Objective]:
    losses = choose_losses(graph.info, [port.name for port in graph.outputs], given)
    pairs = [(port, loss) for port, loss in zip(graph.outputs, losses, strict=True) if loss]
    if graph.info.training.is_stateful:
        raise graph.info.unsupported(
            "Keras carries the state of a stateful layer from batch to "
            "batch, and kcc does not write that; train with stateful=False"
        )
    for port, _ in pairs:
        if port.value.rank > 2 and graph.info.training.has_masks:
            raise graph.info.unsupported(
                f"Keras may leave masked steps of the output {port.name!r} "
                "out of the loss, and kcc does not write that; train without the mask"
            )
    return [Objective(port, loss, _logits(graph, port, loss)) for port, loss in pairs]


def choose_losses(info: ModelInfo, outputs: Sequence[str], given: str | None) -> list[Loss | None]:
    """One loss, or None, for each output. `given` is `--loss`, which replaces the model's own."""
    losses = parse_losses(given) if given else info.training.losses
    if losses is None:
        raise info.unsupported("it was saved without a loss; give one with --loss")
    weights = info.training.loss_weights
    if given and not _fits(weights, outputs):
        weights = LossWeights()  # they were for the outputs that the model had before `--trim`
    scales = _for_each(info, weights, outputs, "loss_weights")
    signs = info.training.signs_binary_labels
    chosen = [
        loss and loss._replace(weight=1.0 if scale is None else scale, signs_binary_labels=signs)
        for loss, scale in zip(_for_each(info, losses, outputs, "loss"), scales, strict=True)
    ]
    if not any(chosen):
        raise info.unsupported("no output has a loss; give one with --loss")
    return chosen


def _fits(setting: Losses | LossWeights, outputs: Sequence[str]) -> bool:
    if setting.match == "position":
        return len(setting.values) == len(outputs)
    return set(setting.names) <= set(outputs)


def _for_each(
    info: ModelInfo, setting: Losses | LossWeights, outputs: Sequence[str], what: str
) -> list[Any]:
    if not _fits(setting, outputs):
        raise info.unsupported(
            f"the {what} setting does not match the outputs {list(outputs)}; "
            "give one loss for each with --loss A,B"
        )
    info.raise_problem(setting.problem)
    if setting.match == "name":
        return list(map(dict(zip(setting.names, setting.values, strict=True)).get, outputs))
    return list(setting.values) * (len(outputs) if setting.match == "all" else 1)


def _logits(graph: Graph, port: Port, loss: Loss) -> Value | None:
    value = port.value
    if loss.name not in CROSSENTROPIES:
        return None
    last = isinstance(value.op, ops.Softmax) and port.perm[value.op.axis] == value.rank - 1
    softmax = isinstance(value.op, ops.Softmax) and not value.op.log
    found = "softmax" if softmax else "sigmoid" if value.op == ops.Unary("sigmoid") else None
    own = found == "sigmoid" if loss.name == "binary_crossentropy" else softmax and last
    if found and (loss.from_logits or (graph.info.training.borrows_logits and not own)):
        problem = "from_logits" if loss.from_logits else loss.name
        raise graph.info.unsupported(
            f"the output {port.name!r} ends in a {found}, and what Keras "
            f"makes of that with {problem} depends on its backend; give the loss that is meant "
            "with --loss"
        )
    return value if loss.from_logits else value.node.operands[0] if own else None
