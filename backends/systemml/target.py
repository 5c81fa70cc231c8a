"""Puts a Caffe2DML folder together."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from kcc.backends.common.fixed_sizes import require_fixed_sizes
from kcc.backends.common.names import identifier
from kcc.backends.common.prototxt import net_text, solver_text
from kcc.backends.common.training.options import (
    DEFAULT_BATCH_SIZE,
    TrainingOptions,
    training_options,
)
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.systemml import files
from kcc.backends.systemml.builders.axes import to_front
from kcc.backends.systemml.emitter import MAX_CELLS, TRY_SYSTEMDS, Layer, SystemMLEmitter
from kcc.backends.systemml.ops import TABLE
from kcc.backends.systemml.rows import has_batch, row_shape, spans_the_row, split_in_two
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Port, Value, operands_first
from kcc.compiler.ir.types import Axes
from kcc.passes.decompose import convolution


class Plan(NamedTuple):
    axes: Axes
    """Those of the output."""
    solver: str
    specs: dict[Layer, Any]
    """The `param` fields of each layer that has any."""
    details: dict[str, Any]


class SystemML(Target):
    table = TABLE
    channels_first = True
    ports_follow_layout = True
    supports_training = True
    early_passes = (require_fixed_sizes,)
    fusions = (convolution.pad_into_conv,)
    for_more_ports = TRY_SYSTEMDS

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options = training_options(settings)

    def why_not_ports(self, graph: Graph) -> str | None:
        reasons = [
            f"Caffe2DML has one {kind}, and this model has {len(ports)}"
            for kind, ports in (("input", graph.inputs), ("output", graph.outputs))
            if len(ports) != 1
        ]
        if reasons and len(graph.inputs) == 1:
            reasons.append("keep one with --trim")
        return "; ".join(reasons) or None

    def emit(self, graph: Graph) -> Program:
        (source,), (result,) = graph.inputs, graph.outputs
        e = SystemMLEmitter(graph, self)
        plan = _for_training(e, graph, self.options) if e.training else _for_inference(e, result)
        e.data.settings["batch_size"] = self.settings.batch_size or _usual_batch_size(e)
        loss = e.layers[-1]
        files.assign_names(e.layers, result.name)
        messages = [files.message(layer, plan.specs.get(layer)) for layer in e.layers]

        def write(destination: Destination) -> None:
            destination.write_text("network.proto", net_text(identifier(graph.info.name), messages))
            destination.write_text("solver.proto", plan.solver)
            for layer in e.layers:
                files.write_matrices(destination, layer)

        shape = (-1, *e.data.view[: max(source.value.rank - 1, 1)])
        scores = loss.bottoms[0]
        output = PortInfo.of(result, scores.name, (-1, scores.size), "float32")
        return Program(
            [PortInfo.of(source, e.data.name, shape, "float32")],
            [replace(output, axes=plan.axes)],
            write,
            e.listing(e.layers),
            {"input_shape": list(e.data.view), **plan.details},
            list(map(files.cost, e.layers)),
        )


def _usual_batch_size(e: SystemMLEmitter) -> int:
    """Predictions are the same at any batch size, so wide layers get fewer rows at a time."""
    fitting = max(MAX_CELLS // 4 // e.most_cells, 1)
    return DEFAULT_BATCH_SIZE if e.training else min(DEFAULT_BATCH_SIZE, fitting)


def _for_inference(e: SystemMLEmitter, port: Port) -> Plan:
    """Caffe2DML wants a solver and a loss layer even to predict."""
    value, solver = port.value, solver_text({"net": "network.proto", "max_iter": 1})
    if isinstance(value.op, ops.Softmax):
        return Plan(_emit_network(e, port, value.node.operands[0], value.op.axis), solver, {}, {})
    return Plan(_emit_network(e, port, value, None), solver, {}, {})


def _for_training(e: SystemMLEmitter, graph: Graph, options: TrainingOptions) -> Plan:
    from kcc.backends.common.training.solver import format_solver
    from kcc.backends.systemml.training import loss_scale, plan_objective, plan_training

    objective = plan_objective(graph, options)
    port, _, logits = objective
    axes = _emit_network(e, port, logits or port.value, objective.class_axis if logits else None)
    fields, specs = plan_training(graph, options, objective, e.layers)
    details = {"logged_loss_scale": loss_scale(objective)}
    return Plan(axes, format_solver("network.proto", fields), specs, details)


def _emit_network(e: SystemMLEmitter, port: Port, scores: Value, softmax_axis: int | None) -> Axes:
    """Writes the graph up to `scores`, then the loss layer, by which Caffe2DML predicts too."""
    if not has_batch(scores):
        raise UnsupportedError(f"the output {port.name!r} is a constant, not a row for each sample")
    e.emit_inputs()
    e.emit_nodes(operands_first([scores.node]))
    e.base_name = e.origin = port.name
    x, shape, axes = e[scores], row_shape(scores), port.perm
    if softmax_axis is not None and not spans_the_row(scores, softmax_axis):
        classes = shape[softmax_axis]
        x = to_front(e, x, shape, softmax_axis)
        if x.view[0] != classes or 1 in x.view[1:] or x.size != classes * x.view[1] * x.view[2]:
            x = e.viewed(x, (classes, *(split_in_two(x.size // classes) or (1, 1))))
        axes = (0, axes[softmax_axis], *axes[1:softmax_axis], *axes[softmax_axis + 1 :])
    elif softmax_axis is not None and 1 not in x.view[1:]:  # it would be taken for an image
        x = e.viewed(x, (x.size, 1, 1))
    x = e.add("Eltwise", [x]) if x is e.data else e.well_shaped(x)
    e.base_name = "loss"
    loss = e.add("EuclideanLoss" if softmax_axis is None else "SoftmaxWithLoss", [x])
    e.layers = e.live_layers([e.data, loss])
    return axes
