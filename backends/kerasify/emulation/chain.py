"""From a graph of layers to the chain that a sequential file holds."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.backends.kerasify.emitter import KerasifyEmitter, MisplacedError
from kcc.backends.kerasify.emulation.branches import blocking_layers, first_to_flatten, linearize
from kcc.backends.kerasify.emulation.growth import check_growth
from kcc.backends.kerasify.emulation.lstm_gates import with_lstms
from kcc.backends.kerasify.format import Layer
from kcc.backends.kerasify.fusing import fuse_layers
from kcc.compiler.errors import UnsupportedError
from kcc.passes.transforms.legalize import cannot_express


def as_chain(e: KerasifyEmitter) -> tuple[KerasifyEmitter, list[Layer]]:
    """The chain, with its Input first, and the emitter whose ports go with it.

    Branches and products often need vectors in place of images and steps. The graph is then
    emitted again, with vectors from as late a layer as will do.
    """
    while found := first_to_flatten(layers := e.live_layers()):
        e = _flattened_after(e, *found)
    if blocking := blocking_layers(layers):
        raise MisplacedError((e.node_of[layer] for layer in blocking), "no branch can pass it")
    last = next((x for x in reversed(layers) if x.type in ("Merge", "Gated")), None)
    try:
        chain = linearize(layers, e.names)
        outputs = [view.tensor.name for view in e.outputs]
        chain = with_lstms(fuse_layers(chain, outputs, e.graph.info.has_weights))
        if last:
            check_growth(_elements(chain) - _elements(layers))
    except UnsupportedError as error:
        raise e.refused(e.node_of[last or layers[0]], error.headline) from None
    return e, chain


def _flattened_after(e: KerasifyEmitter, layer: Layer, why: str) -> KerasifyEmitter:
    position = e.layers.index(layer)
    assert position < e.flat_after
    try:
        return KerasifyEmitter(e.graph, e.target, e.dialect, e.exact_layers, position).run()
    except UnsupportedError as error:
        refusals = [each._replace(reason=f"{why}; {each.reason}") for each in error.refusals]
        raise cannot_express(e.graph, e.target.name, refusals) from None


def _elements(layers: Sequence[Layer]) -> int:
    return sum(weight.size for layer in layers for weight in layer.weights)
