"""From a legal graph to a model: its ports, its memories, and the final names of its layers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.emitters import Emitter
from kcc.backends.barracuda.emitters.emitter import shape_of
from kcc.backends.barracuda.format import Kind, N
from kcc.backends.barracuda.network import Layer, Network
from kcc.backends.barracuda.writer import Memory, Model
from kcc.backends.common.dispatch import cannot_express, computing_nodes
from kcc.backends.common.names import Names
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import known


def plan(graph: Graph, version: int, half: bool) -> tuple[Model, list[Layer], list[Layer]]:
    """The model, and the layer of each of the graph's inputs and outputs."""
    net = Network(version, half)
    emitter = Emitter(net)
    inputs = [Layer(None, (), shape_of(port.value), port.name) for port in graph.inputs]
    sources = list(zip(graph.inputs, inputs, strict=True))
    net.inputs = [layer for port, layer in sources if not port.state]
    for port, layer in sources:
        emitter.layers[port.value] = _recall(graph, net, port, layer) if port.state else layer
    _emit_nodes(graph, emitter)
    outputs = _output_layers(graph, emitter)
    constants.add_table(net)
    layers = net.needed_by(outputs)
    names = Names(_writable)
    _name_layers(names, [*inputs, *outputs], layers)
    results = list(zip(graph.outputs, outputs, strict=True))
    states = {port.state: layer for port, layer in results if port.state}
    model = Model(
        version,
        half,
        net.inputs,
        [layer for port, layer in results if not port.state],
        [Memory(layer, states[port.state]) for port, layer in sources if port.state],
        _join_loads(layers, emitter.load_nodes, names),
        graph.info.keras_version,
    )
    return model, inputs, outputs


def _recall(graph: Graph, net: Network, port: Port, memory: Layer) -> Layer:
    """A memory that is not fed has batch 1, so it is stretched to the input's.

    Adding to it also keeps the runtime from forecasting a wrong shape for whatever reads it.
    """
    if known(port.value.shape[1:]) is None:
        raise graph.info.unsupported(
            f"the state {port.name!r} needs a fixed size; use --input-shape"
        )
    net.prefix = port.name
    batch = shaping.filled(net, shaping.corner(net, net.inputs[0], N), 0.0)
    return net.add(Kind.Add, memory, batch, shape=memory.shape)


def _emit_nodes(graph: Graph, emitter: Emitter) -> None:
    for node in computing_nodes(graph):
        try:
            emitter.emit(node)
        except UnsupportedError as error:
            raise cannot_express(graph, "barracuda", [node.refusal(error.headline)]) from error


def _output_layers(graph: Graph, emitter: Emitter) -> list[Layer]:
    """A layer has one name, so an output that is also an input or another output gets a Nop."""
    outputs: list[Layer] = []
    for port in graph.outputs:
        emitter.net.prefix = port.name
        layer = emitter[port.value]
        if layer.kind in (None, Kind.Load) or layer in outputs:
            layer = emitter.net.add(Kind.Nop, layer)
        layer.name = port.name
        outputs.append(layer)
    return outputs


def _writable(name: str) -> str:
    return name.encode(errors="replace").decode() or "layer"


def _name_layers(names: Names, ports: Iterable[Layer], layers: Sequence[Layer]) -> None:
    for layer in dict.fromkeys((*ports, *layers)):
        layer.name = names.fresh(layer.name)
        layer.tensors = tuple(
            tensor._replace(name=f"{layer.name}/{tensor.name}" if tensor.name else layer.name)
            for tensor in layer.tensors
        )


def _join_loads(layers: Sequence[Layer], nodes: dict[Layer, Node], names: Names) -> list[Layer]:
    """The constants of one Load node as one layer, which yields each under its tensor's name."""
    groups: dict[Node | Layer, list[Layer]] = {}
    for layer in layers:
        groups.setdefault(nodes.get(layer, layer), []).append(layer)
    joined = []
    for first, *others in groups.values():
        if others:
            tensors = tuple(layer.tensors[0] for layer in (first, *others))
            first = replace(first, name=names.fresh("constants"), tensors=tensors)
        joined.append(first)
    return joined
