"""`keras.models.clone_model`: the same architecture, with layers and weights of its own."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

from kcc.compiler.keras.model import map_leaves
from kcc.compiler.keras.source.models.classes import Model, Sequential
from kcc.compiler.keras.source.models.inputs import InputLayer
from kcc.compiler.keras.source.models.network import Network
from kcc.compiler.keras.source.models.symbols import Node, Symbol, symbols_in
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown


def clone_model(model: Any, *args: Any, **kwargs: Any) -> Any:
    if (unknown := find_unknown(model)) is not None:
        return unknown
    if not model.is_graph or any(x is not None for x in (*args, *kwargs.values())):
        return Unknown("clone_model, of a subclassed model or with further arguments")
    if isinstance(model, Sequential):
        twin = Sequential([_clone(layer) for layer in model._stack], name=model.name)
        twin._kcc.input_shape = model._kcc.input_shape
        return twin
    return Model(*_replayed(model._network), name=model.name)


def _clone(layer: Any) -> Any:
    if isinstance(layer, InputLayer):
        shape, dtype = layer.declared, layer.element_type
        return InputLayer(batch_shape=shape, dtype=dtype, name=layer.name, ragged=layer.ragged)
    if isinstance(layer, Unknown) or layer.is_graph:
        return clone_model(layer)
    twin = copy.deepcopy(layer)
    twin._kcc.nodes = []
    return twin


def _replayed(network: Network) -> tuple[Any, Any]:
    """The inputs and the outputs of the same calls, made on clones."""
    clone = cache(_clone)
    results: dict[Node, list[Symbol]] = {}

    def twin(x: Any) -> Any:
        if not isinstance(x, Symbol):
            return x
        source = network.source(x)
        return results[source.node][source.index]

    for node in network.nodes:
        layer = clone(node.layer)
        args, kwargs = map_leaves(twin, (node.args, node.kwargs))
        results[node] = symbols_in(layer(*args, **kwargs)) if node.inputs else [layer.symbol]
    return map_leaves(twin, network.inputs), map_leaves(twin, network.outputs)
