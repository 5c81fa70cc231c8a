"""The graph between a functional model's inputs and outputs, in the order that Keras gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kcc.compiler.errors import InputError, UnsupportedError
from kcc.compiler.keras.model import Names
from kcc.compiler.keras.source.models.inputs import InputLayer
from kcc.compiler.keras.source.models.symbols import Node, Symbol, symbols_in
from kcc.compiler.keras.source.standins.layer import Layer
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.tensor import plain


class Network:
    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = plain(inputs), plain(outputs)
        self._starts = {id(x): _start_for(x) for x in symbols_in(inputs)}
        """The output of an InputLayer for each input, which may be any layer's output."""
        self.nodes, visited = self._walk()
        self.layers = self._by_depth(visited)
        """In the order of `model.layers`, and so of the weights; operations are among them."""

    def source(self, x: Symbol) -> Symbol:
        return self._starts.get(id(x), x)

    def _parents(self, node: Node) -> list[Node]:
        return [self.source(x).node for x in node.inputs]

    def _walk(self) -> tuple[list[Node], list[Layer]]:
        """Depth first from the outputs: nodes as it finishes them, and layers as it meets them."""
        given = {x.node for x in self._starts.values()}
        finished: dict[Node, None] = {}
        started: set[Node] = set()
        visited: dict[Layer, None] = {}
        stack = [self.source(x).node for x in reversed(symbols_in(self.outputs))]
        while stack:
            node = stack[-1]
            if node in started:
                finished[stack.pop()] = None
                continue
            if isinstance(node.layer, InputLayer) and node not in given:
                raise InputError(
                    f"the model's outputs depend on {node.layer.name!r}, which is not among its "
                    "inputs"
                )
            started.add(node)
            visited[node.layer] = None
            stack += reversed(self._parents(node))
        unused = [x.node for x in self._starts.values() if x.node not in finished]
        return [*unused, *finished], [*(node.layer for node in unused), *visited]

    def _by_depth(self, visited: Sequence[Layer]) -> list[Layer]:
        """The farthest from the outputs first. A shared layer has its greatest depth."""
        depths: dict[Node, int] = {}
        layer_depths: dict[Layer, int] = {}
        for node in reversed(self.nodes):
            depth = max(depths.get(node, 0), layer_depths.get(node.layer, 0))
            layer_depths[node.layer] = depth
            for parent in self._parents(node):
                depths[parent] = max(depths.get(parent, 0), depth + 1)
        if (1, 0, 5) <= current().dialect.version < (1, 0, 8):
            visited = sorted(visited, key=lambda layer: layer.name)
        return sorted(visited, key=lambda layer: -layer_depths[layer])

    def config(self) -> dict[str, Any]:
        """As Keras 3 writes it; the front end reads that form in any dialect."""
        names = Names()
        name_of = {layer: names.claim(layer.name) for layer in self.layers}
        calls: dict[Layer, list[Node]] = {layer: [] for layer in self.layers}
        for node in self.nodes:
            calls[node.layer].append(node)

        def address(x: Symbol) -> list[Any]:
            node = self.source(x).node
            return [name_of[node.layer], calls[node.layer].index(node), self.source(x).index]

        entries = {}
        for layer, name in name_of.items():
            nodes = [
                {
                    "args": _encoded(list(node.args), address),
                    "kwargs": _encoded(node.kwargs, address),
                }
                for node in calls[layer]
                if node.inputs
            ]
            entries[name] = listed(layer) | {"name": name, "inbound_nodes": nodes}

        def terminals(structure: Any) -> Any:
            if isinstance(structure, dict):
                return {key: terminals(item) for key, item in structure.items()}
            if isinstance(structure, list | tuple):
                return [terminals(item) for item in structure]
            name, number, index = address(structure)
            is_nested = entries[name]["class_name"] == "Functional"
            return [name, number + (is_nested and current().dialect.version >= (3,)), index]

        return {
            "layers": list(entries.values()),
            "input_layers": terminals(self.inputs),
            "output_layers": terminals(self.outputs),
        }


def listed(layer: Layer) -> dict[str, Any]:
    """A layer's entry, marked so that all models that hold it share its weights."""
    entry = layer.entry()
    if isinstance(layer, InputLayer):
        return entry
    return entry | {"shared_object_id": int(layer.object_id)}


def _start_for(x: Symbol) -> Symbol:
    if isinstance(x.node.layer, InputLayer):
        return x
    return InputLayer(batch_shape=x.shape, dtype=x.dtype, name=f"{x.name}_input").symbol


def _encoded(value: Any, address: Any) -> Any:
    """An argument of a call, as JSON."""
    if isinstance(value, Symbol):
        return {"class_name": "__keras_tensor__", "config": {"keras_history": address(value)}}
    if isinstance(value, dict):
        return {key: _encoded(item, address) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_encoded(item, address) for item in value]
        return items if isinstance(value, list) else {"class_name": "__tuple__", "items": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if hasattr(type(value), "__array__"):
        array = np.asarray(value)
        config = {"value": array.tolist(), "dtype": array.dtype.name}
        return {"class_name": "__numpy__", "config": config}
    raise UnsupportedError(
        f"a layer of a functional model is called with a {type(value).__name__}; "
        "give that to its constructor"
    )
