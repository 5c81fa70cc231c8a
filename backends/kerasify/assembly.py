"""From a legal graph to the layers of a file: planned, put in line if need be, and fused."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from kcc.backends.cost import Cost
from kcc.backends.kerasify.emulation.branches import first_to_flatten, impassable, straighten
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.format import GRAPH, Dialect, Layer, Model
from kcc.backends.kerasify.fusing import fuse_layers
from kcc.backends.kerasify.lstm import with_lstms
from kcc.backends.kerasify.planner import MisplacedError, Planner
from kcc.backends.target import PortInfo
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Dim, product


class Assembly(NamedTuple):
    model: Model
    inputs: list[PortInfo]
    outputs: list[PortInfo]


def assemble(graph: Graph, dialect: Dialect, exact_layers: Set[str]) -> Assembly:
    planner = Planner(graph, dialect, exact_layers)
    model = planner.plan()
    if dialect is GRAPH:
        model.layers = fuse_layers(model.layers, model.outputs, graph.info.has_weights)
    else:
        planner, model = _with_room_for_a_line(graph, planner, model)
        source, *model.layers = _in_line(graph, planner, model)
        if len(source.shape) == len(planner.inputs[0].shape):  # a vector became one step
            planner.inputs[0] = replace(planner.inputs[0], shape=(-1, 1, source.features))
    return Assembly(model, planner.inputs, planner.outputs)


def _with_room_for_a_line(graph: Graph, planner: Planner, model: Model) -> tuple[Planner, Model]:
    """Plans again with vectors in place of images and steps, from as late a layer as will do."""
    flat_after = math.inf
    while found := first_to_flatten(model.layers):
        layer, why = found
        assert planner.net.layers.index(layer) < flat_after
        flat_after = planner.net.layers.index(layer)
        planner = Planner(graph, model.dialect, planner.exact_layers, flat_after)
        try:
            model = planner.plan()
        except UnsupportedError as error:
            refusals = [r._replace(reason=f"{why}; {r.reason}") for r in error.refusals]
            raise UnsupportedError(error.headline, refusals) from None
    return planner, model


def _in_line(graph: Graph, planner: Planner, model: Model) -> list[Layer]:
    if walls := impassable(model.layers):
        raise MisplacedError(map(planner.origins.__getitem__, walls), "no branch can pass it")
    last = next((x for x in reversed(model.layers) if x.type in ("Merge", "Gated")), None)
    try:
        line = straighten(model.layers, planner.net.names)
        line = with_lstms(fuse_layers(line, model.outputs, graph.info.has_weights))
        if last:
            check_growth(_elements(line) - _elements(model.layers))
    except UnsupportedError as error:
        node = planner.origins.get(last or model.layers[0], graph.outputs[0].value.node)
        raise UnsupportedError(error.headline, [node.refusal(error.headline)]) from None
    return line


def _elements(layers: Sequence[Layer]) -> int:
    return sum(weight.size for layer in layers for weight in layer.weights)


def costs(layers: Sequence[Layer]) -> Iterator[Cost]:
    steps: Dim = 1
    for layer in layers:
        numbers = _elements([layer])
        work: Dim = 0
        if layer.type == "LSTM":
            work = numbers * (layer.shape[0] if layer.sequences else steps)
        elif layer.type in ("Dense", "Convolution2D"):
            work = layer.weights[0].size * product(layer.shape[1:])
        steps = layer.shape[0]
        yield Cost(layer.origin, 4 * numbers, work)
