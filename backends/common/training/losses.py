"""Matches a model's losses with its outputs."""

from __future__ import annotations

from typing import NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Port, Value
from kcc.compiler.keras.training import CROSSENTROPIES, Loss, has_masks, is_stateful, read_losses


class Objective(NamedTuple):
    port: Port
    loss: Loss
    logits: Value | None
    """For a cross-entropy, what its sigmoid or softmax is applied to, if the graph has that."""

    @property
    def class_axis(self) -> int:
        return self.port.perm.index(self.port.value.rank - 1)


def plan_objectives(graph: Graph, given: str | None) -> list[Objective]:
    losses = read_losses(graph.info, [port.name for port in graph.outputs], given)
    pairs = [(port, loss) for port, loss in zip(graph.outputs, losses, strict=True) if loss]
    if is_stateful(graph.info):
        raise graph.info.unsupported(
            "Keras carries the state of a stateful layer from batch to "
            "batch, and kcc does not write that; train with stateful=False"
        )
    for port, _ in pairs:
        if port.value.rank > 2 and has_masks(graph.info):
            raise graph.info.unsupported(
                f"Keras may leave masked steps of the output {port.name!r} "
                "out of the loss, and kcc does not write that; train without the mask"
            )
    return [Objective(port, loss, _logits(graph, port, loss)) for port, loss in pairs]


def _logits(graph: Graph, port: Port, loss: Loss) -> Value | None:
    value = port.value
    if loss.name not in CROSSENTROPIES:
        return None
    last = isinstance(value.op, ops.Softmax) and port.perm[value.op.axis] == value.rank - 1
    softmax = isinstance(value.op, ops.Softmax) and not value.op.log
    found = "softmax" if softmax else "sigmoid" if value.op == ops.Unary("sigmoid") else None
    own = found == "sigmoid" if loss.name == "binary_crossentropy" else softmax and last
    if found and (loss.from_logits or (loss.borrows_logits and not own)):
        problem = "from_logits" if loss.from_logits else loss.name
        raise graph.info.unsupported(
            f"the output {port.name!r} ends in a {found}, and what Keras "
            f"makes of that with {problem} depends on its backend; give the loss that is meant "
            "with --loss"
        )
    return value if loss.from_logits else value.node.operands[0] if own else None
