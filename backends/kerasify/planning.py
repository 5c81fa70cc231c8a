"""The plan of a file: its layers and its ports, with the weights still unread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kcc.backends.cost import Cost
from kcc.backends.kerasify import emulation
from kcc.backends.kerasify.emitter import KerasifyEmitter
from kcc.backends.kerasify.format import GRAPH, Layer, Model
from kcc.backends.kerasify.fusing import fuse_layers
from kcc.backends.kerasify.writer import write_model
from kcc.backends.output import one_file
from kcc.backends.target import Program
from kcc.compiler.ir.types import Dim, product


def plan(e: KerasifyEmitter) -> Program:
    """Runs the emitter, and fuses its layers. It may raise `MisplacedError`."""
    e.run()
    if e.dialect is GRAPH:
        inputs, outputs = (tuple(p.name for p in side) for side in (e.input_ports, e.output_ports))
        layers = fuse_layers(e.live_layers(), outputs, e.graph.info.has_weights)
        model = Model(GRAPH, inputs, outputs, layers)
    else:
        e, (source, *layers) = emulation.as_chain(e)
        model = Model(e.dialect, layers=layers)
        (port,) = e.input_ports
        if len(source.shape) == len(port.shape):  # an LSTM reads the vector, as one step
            e.input_ports = [replace(port, shape=(-1, 1, source.features))]
    if any("softplus" in (layer.activation.fn, layer.gate.fn) for layer in layers):
        e.graph.warn("Kerasify's softplus is infinite for arguments above 88")
    write, costs = one_file(lambda file: write_model(file, model)), list(_costs(layers))
    return Program(e.input_ports, e.output_ports, write, e.listing(layers), costs=costs)


def _costs(layers: Sequence[Layer]) -> Iterator[Cost]:
    steps: Dim = 1
    for layer in layers:
        numbers = sum(weight.size for weight in layer.weights)
        work: Dim = 0
        if layer.type == "LSTM":
            work = numbers * (layer.shape[0] if layer.sequences else steps)
        elif layer.type in ("Dense", "Convolution2D"):
            work = layer.weights[0].size * product(layer.shape[1:])
        steps = layer.shape[0]
        yield Cost(layer.origin, 4 * numbers, work)
