"""Puts a Caffe2DML folder together."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from kcc.backends.common.fixed_sizes import refuse_open_inputs
from kcc.backends.common.names import identifier
from kcc.backends.common.prototxt import format_message
from kcc.backends.common.pruning import needed_layers
from kcc.backends.common.training.options import (
    DEFAULT_BATCH_SIZE,
    TrainingOptions,
    training_options,
)
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.systemml import files
from kcc.backends.systemml.legality import spans_the_row, split_in_two, why_illegal
from kcc.backends.systemml.movement import to_front
from kcc.backends.systemml.net import MAX_CELLS, Layer, Net, has_batch, row_shape
from kcc.backends.systemml.rewrites.order import rewrites
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port, Value, operands_first
from kcc.compiler.ir.types import Axes
from kcc.passes.decompose import convolution
from kcc.passes.transforms.fold_constants import is_large_grid

_SYSTEMDS = "SystemML also runs what --target systemds writes."


class Plan(NamedTuple):
    axes: Axes
    """Those of the output."""
    solver: str
    specs: dict[Layer, Any]
    """The `param` fields of each layer that has any."""
    details: dict[str, Any]


class SystemML(Target):
    channels_first = True
    ports_follow_layout = True
    supports_training = True
    cleanups = (convolution.pad_into_conv,)
    for_more_ports = _SYSTEMDS

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options = training_options(settings)
        self.rewrites = rewrites(settings.train)

    def prepare(self, graph: Graph) -> None:
        refuse_open_inputs(graph, self.name, self.why_not_ports(graph))

    def why_not_ports(self, graph: Graph) -> str | None:
        reasons = [
            f"Caffe2DML has one {kind}, and this model has {len(ports)}"
            for kind, ports in (("input", graph.inputs), ("output", graph.outputs))
            if len(ports) != 1
        ]
        if reasons and len(graph.inputs) == 1:
            reasons.append("keep one with --trim")
        return "; ".join(reasons) or None

    def why_illegal(self, node: Node) -> str | None:
        if is_large_grid(node):
            return "it needs a constant that is too large to store"
        return why_illegal(node, self.settings.train)

    def emit(self, graph: Graph) -> Program:
        (source,), (result,) = graph.inputs, graph.outputs
        net = Net(source.name, source.value, self.settings.train)
        plan = (
            _for_training(net, graph, self.options) if net.training else _for_inference(net, result)
        )
        net.data.settings["batch_size"] = self.settings.batch_size or _usual_batch_size(net)
        loss = net.layers[-1]
        names = files.name_layers(net.layers, result.name)
        messages = [files.message(layer, names, plan.specs.get(layer)) for layer in net.layers]

        def write(destination: Destination) -> None:
            network = {"name": identifier(graph.info.name), "layer": messages}
            destination.write_text("network.proto", format_message(network))
            destination.write_text("solver.proto", plan.solver)
            for layer in net.layers:
                files.write_matrices(destination, layer, names[layer])

        shape = (-1, *net.data.view[: max(source.value.rank - 1, 1)])
        scores = loss.bottoms[0]
        output = PortInfo.of(result, names[scores], (-1, scores.size), "float32")
        return Program(
            [PortInfo.of(source, names[net.data], shape, "float32")],
            [replace(output, axes=plan.axes)],
            write,
            [files.describe(layer, names) for layer in net.layers],
            {"input_shape": list(net.data.view), **plan.details},
            list(map(files.cost, net.layers)),
        )


def _usual_batch_size(net: Net) -> int:
    """Predictions are the same at any batch size, so wide layers get fewer rows at a time."""
    fitting = max(MAX_CELLS // 4 // net.most_cells, 1)
    return DEFAULT_BATCH_SIZE if net.training else min(DEFAULT_BATCH_SIZE, fitting)


def _for_inference(net: Net, port: Port) -> Plan:
    """Caffe2DML wants a solver and a loss layer even to predict."""
    value, solver = port.value, format_message({"net": "network.proto", "max_iter": 1})
    if isinstance(value.op, ops.Softmax):
        return Plan(_close(net, port, value.node.operands[0], value.op.axis), solver, {}, {})
    return Plan(_close(net, port, value, None), solver, {}, {})


def _for_training(net: Net, graph: Graph, options: TrainingOptions) -> Plan:
    from kcc.backends.common.training.solver import format_solver
    from kcc.backends.systemml.training import loss_scale, plan_objective, plan_training

    objective = plan_objective(graph, options)
    port, _, logits = objective
    axes = _close(net, port, logits or port.value, objective.class_axis if logits else None)
    fields, specs = plan_training(graph, options, objective, net.layers)
    details = {"logged_loss_scale": loss_scale(objective)}
    return Plan(axes, format_solver("network.proto", fields), specs, details)


def _close(net: Net, port: Port, scores: Value, softmax_axis: int | None) -> Axes:
    """Writes the graph up to `scores`, then the loss layer, by which Caffe2DML predicts too."""
    if not has_batch(scores):
        raise UnsupportedError(f"the output {port.name!r} is a constant, not a row for each sample")
    for node in operands_first([scores.node]):
        if not isinstance(node.op, ops.Input | ops.Load):
            _write_node(net, node)
    net.stem = net.origin = port.name
    x, shape, axes = net.tops[scores], row_shape(scores), port.perm
    if softmax_axis is not None and not spans_the_row(scores, softmax_axis):
        classes = shape[softmax_axis]
        x = to_front(net, x, shape, softmax_axis)
        if x.view[0] != classes or 1 in x.view[1:] or x.size != classes * x.view[1] * x.view[2]:
            x = net.viewed(x, (classes, *(split_in_two(x.size // classes) or (1, 1))))
        axes = (0, axes[softmax_axis], *axes[1:softmax_axis], *axes[softmax_axis + 1 :])
    elif softmax_axis is not None and 1 not in x.view[1:]:  # it would be taken for an image
        x = net.viewed(x, (x.size, 1, 1))
    x = net.add("Eltwise", [x]) if x is net.data else net.truthful(x)
    net.stem = "loss"
    loss = net.add("EuclideanLoss" if softmax_axis is None else "SoftmaxWithLoss", [x])
    net.layers = needed_layers(net.layers, [net.data, loss], Layer.reads)
    return axes


def _write_node(net: Net, node: Node) -> None:
    try:
        net.write(node)
    except UnsupportedError as error:
        raise node.graph.info.unsupported(
            "this model is too large for the systemml target",
            [node.refusal(error.headline)],
            other_targets=_SYSTEMDS,
        ) from None
