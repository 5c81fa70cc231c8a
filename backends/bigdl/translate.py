"""Turns a legal graph into one named tree of modules."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.bigdl import (  # noqa: F401 (they register their writers)
    elementwise,
    layers,
    movement,
    recurrence,
    spatial,
)
from kcc.backends.bigdl.modules import GraphModule, Module
from kcc.backends.bigdl.net import Net, Training
from kcc.backends.bigdl.topology import arrange, reachable
from kcc.backends.common.dispatch import cannot_express, computing_nodes
from kcc.backends.common.names import Names
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph


def translate(graph: Graph, training: bool) -> GraphModule:
    """The root module. Its ports have the graph's names, and so does each node's chief module."""
    inputs = [Module("Input") for _ in graph.inputs]
    net = Net(inputs[0], Training() if training else None)
    for port, source in zip(graph.inputs, inputs, strict=True):
        if port.value.rank == 1:  # a Sample has no tensor of rank 0, so a batch comes as a column
            source = net.add("InferReshape", source, size=[-1], batchMode=False)
        net.modules[port.value] = source
    refusals = []
    for node in computing_nodes(graph):
        try:
            net.translate(node)
        except UnsupportedError as error:
            refusals.append(node.refusal(error.headline))
            net.modules |= {value: Module("Input") for value in node.results}
    outputs = _output_ports(graph, net, inputs)
    names = Names(_clean)
    for port, module in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        module.name = names.fresh(port.name)
    if training:
        refusals += [graph.info.refusal(*each) for each in _without_backward_pass(outputs)]
    if refusals:
        raise cannot_express(graph, "bigdl", refusals)
    root = arrange(inputs, outputs)
    root.name = graph.info.name
    ports = {*root.inputs, *root.outputs}
    # A chief module gets the first pick of names.
    for module in sorted(root.walk(), key=lambda module: module.name.count("/") or not module.name):
        if module not in ports:
            module.name = names.fresh(module.name or module.kind)
    return root


def _output_ports(graph: Graph, net: Net, inputs: Sequence[Module]) -> list[Module]:
    """A node of its own for each output, which takes the output's name."""
    outputs: dict[Module, None] = {}
    for port in graph.outputs:
        module = net[port.value]
        named_otherwise = module.parameters and module.name != port.name
        if module in outputs or not module.operands or named_otherwise:
            module = net.add("Identity", module)
        outputs[module] = None
    first, *others = outputs
    used = set(reachable(list(outputs)))
    if unused := [source for source in inputs if source not in used]:  # BigDL refuses those
        first = net.add("SelectTable", first, *unused, index=1)
    return [first, *others]


def _without_backward_pass(outputs: Sequence[Module]) -> list[tuple[str, str]]:
    return [
        (part.layer, f"BigDL's {part.kind[4:].lower()} has no backward pass")
        for module in reachable(outputs)
        for part in module.walk()
        if part.kind.startswith("ops.")
    ]


def _clean(name: str) -> str:
    return name.encode(errors="replace").decode() or "unnamed"
