"""What a model does in training that its Keras file will not, and how the user is told."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from kcc.backends.common.training.ties import repeated_roots
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.parameters import roots
from kcc.backends.keras.writer import Model
from kcc.compiler import ops
from kcc.compiler.errors import Refusal
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.weights import Weight
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.fold_constants import fold_constant
from kcc.passes.transforms.trim import drop_training_op


def report_lost(graph: Graph, lost: Iterable[Refusal], train: bool) -> None:
    """Each reason names something that the layer did in training. With `train` that is an error."""
    layers: dict[str, list[Refusal]] = {}
    for each in dict.fromkeys(lost):
        layers.setdefault(each.reason, []).append(each)
    if layers and train:
        raise graph.info.unsupported(
            "the keras target cannot keep all that this model does in training",
            [
                x._replace(reason=f"kcc does not write {what}")
                for what in layers
                for x in layers[what]
            ],
            "leave out --train to get the same predictions without it",
        )
    for what, (first, *others) in layers.items():
        where = f"layer {first.layer!r}" + (f" and {len(others)} more" if others else "")
        graph.warn(f"{where}: the file predicts the same, but will train without {what}")


@Pass.of("fold-kernels", preserves_training=True, needs_target=True)
def fold_kernels(graph: Graph, context: Context) -> None:
    """Computes the weights that a layer derives from others, since Keras must store them."""
    replace(context, training=True).rewrite(graph, [fold_constant])
    formulas = {node: steps for node in graph.nodes() if (steps := _formula_of_weights(node))}
    lost = (node.refusal("the formula that derives its weights") for node in formulas)
    report_lost(graph, lost, context.training)
    doomed = {step for steps in formulas.values() for step in steps}
    context.driver(graph).apply([drop_training_op, fold_constant], doomed.__contains__)


def _formula_of_weights(node: Node) -> list[Node]:
    """The nodes that compute its weights from constants alone."""
    weights: Sequence[Value | None]
    if isinstance(node.op, ops.Recurrent):
        weights = node.op.unpack(node.operands)[1:5]
    elif isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.BatchNorm):
        weights = node.operands[1:]
    else:
        return []
    steps = operands_first(x.node for x in weights if x and not x.is_constant)
    return [] if any(isinstance(step.op, ops.Input) for step in steps) else steps


def stored_twice(model: Model) -> set[Weight]:
    """The trainable weights that several layers have each a copy of, or that one holds twice."""
    owned = (weight for entry in model.entries for weight in entry.operation.owned)
    repeated = {root for weight in owned for root in repeated_roots(weight)}
    holders = Counter(
        root
        for entry in model.entries
        for root in {root for weight in entry.operation.owned for root in roots(weight)}
    )
    return repeated | {
        root for root, count in holders.items() if count > 1 and (root.trainable or root.folded)
    }


def lost_in_training(e: KerasEmitter, model: Model) -> Iterator[Refusal]:
    """Each layer, with what it did in training and will no longer do."""
    for node in e.graph.nodes():
        if isinstance(node.op, ops.TrainingEffect) and node not in e.kept_effects:
            yield node.refusal(node.op.what)
    if e.graph.info.training.is_stateful and not any(port.state for port in e.graph.inputs):
        runs = (node for node in e.graph.nodes() if isinstance(node.op, ops.Recurrent))
        yield from (x.refusal("a state that lasts from batch to batch") for x in islice(runs, 1))
    untied = stored_twice(model)
    for entry in model.entries:
        operation, origin = entry.operation, entry.calls[0].origin
        yield from (e.graph.info.refusal(origin, what) for what in operation.lost)
        if any(root in untied for weight in operation.owned for root in roots(weight)):
            yield e.graph.info.refusal(origin, "the tie between the copies of a shared weight")
