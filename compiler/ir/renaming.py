"""Gives a graph's ports other names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from kcc.compiler.errors import UsageError, unknown_name
from kcc.compiler.ir.graph import Graph


def rename_ports(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Changes `graph`, and returns it. `names` maps old names to new ones, so two may swap."""
    if not isinstance(names, Mapping) or not all(isinstance(x, str) and x for x in names.values()):
        raise UsageError(f"rename maps ports to new names, as in {{'image': 'x'}}, not {names!r}")
    present = [port.name for port in (*graph.inputs, *graph.outputs)]
    for old in names:
        if old not in present:
            raise UsageError(f"{graph.info.source}: {unknown_name('port', str(old), present)}")
    for name, count in Counter(names.get(old, old) for old in set(present)).items():
        if count > 1:
            raise UsageError(f"{graph.info.source}: two ports would be named {name!r}")
    graph.inputs, graph.outputs = (
        [replace(port, name=names.get(port.name, port.name)) for port in side]
        for side in (graph.inputs, graph.outputs)
    )

    def renamed(outputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in outputs)

    # Losses may be matched with the outputs by name.
    spec = graph.info.training
    spec = spec._replace(
        losses=spec.losses and spec.losses._replace(names=renamed(spec.losses.names)),
        loss_weights=spec.loss_weights._replace(names=renamed(spec.loss_weights.names)),
    )
    graph.info = replace(graph.info, training=spec)
    return graph
