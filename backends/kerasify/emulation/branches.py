"""Finds the regions where a graph of layers branches, and replaces each with a chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from kcc.backends.common.names import Names
from kcc.backends.kerasify.emulation.pass_through import PassThrough
from kcc.backends.kerasify.format import HARD_SIGMOID, Layer

_LINEAR = ("Merge", "Dense", "Convolution2D")
_POINTWISE = (*_LINEAR, "Gated", "Activation", "ELU")


def first_to_flatten(layers: Sequence[Layer]) -> tuple[Layer, str] | None:
    """A layer after which every tensor must be a vector if there is to be a chain, and why."""
    shapes = {layer.name: layer.shape for layer in layers}
    for region in _regions(layers):
        entry = layers[region.start - 1]
        if not all(_is_pointwise(layers[at], len(entry.shape)) for at in region):
            return entry, "branches meet after this, and only --target kerasify-graph has a Merge"
    anchor, last_lstm = 0, _last_lstm(layers)
    for at, layer in enumerate(layers[: last_lstm + 1]):
        anchor = at if layer.type in ("LSTM", "Embedding") else anchor
        read = shapes[layer.inputs[0]] if layer.inputs else ()
        # An LSTM cannot read an image. To flatten steps before one takes another LSTM, whose size
        # is the square of theirs, so that is done only straight after an LSTM or an Embedding.
        flattens_steps = (
            layer.type == "Flatten" and read[0] != 1 and (not anchor or at > anchor + 1)
        )
        if len(layer.shape) == 3 or flattens_steps:
            return layers[anchor], "only an LSTM multiplies, and it cannot follow an image"
    return None


def blocking_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The hard sigmoids among branches. Other values can pass through one only inside an LSTM."""
    plain = (region for region, gated in _regions_and_gating(layers) if not gated)
    return [
        layers[at] for region in plain for at in region if layers[at].activation == HARD_SIGMOID
    ]


def linearize(layers: Sequence[Layer], names: Names) -> list[Layer]:
    """The same computation with no Merge. `first_to_flatten` must find nothing in the layers."""
    chain: list[Layer] = []
    done = 0
    for region, gated in _regions_and_gating(layers):
        entry = layers[region.start - 1]
        chain += layers[done : region.start]
        chain += PassThrough(entry, layers[region.start : region.stop], names, gated).run()
        done = region.stop
    return [*chain, *layers[done:]]


def _regions(layers: Sequence[Layer]) -> Iterator[range]:
    """The runs of layers in which several tensors are live, with the linear layers at each end."""
    last_reader = {name: at for at, layer in enumerate(layers) for name in layer.inputs}
    inside: list[bool] = []
    reach = 0
    for at, layer in enumerate(layers):
        # The linear layer after a Merge shows which of the merged features are read at all.
        follows = at > 0 and inside[-1] and layers[at - 1].type in _LINEAR
        reads_merge = follows and bool(layer.weights) and _is_pointwise(layer, len(layer.shape))
        inside.append(reach > at or layer.type == "Merge" or reads_merge)
        reach = max(reach, last_reader.get(layer.name, at))
    for at in reversed(range(1, len(layers) - 1)):
        # If a linear layer widens its operand, it is cheaper to pass the operand along.
        layer = layers[at]
        if inside[at + 1] and layer.type in _LINEAR and _is_pointwise(layer, len(layer.shape)):
            inside[at] |= layer.features > layers[at - 1].features
    for is_inside, run in groupby(range(len(layers)), inside.__getitem__):
        if is_inside:
            first, *rest = run
            yield range(first, first + 1 + len(rest))


def _regions_and_gating(layers: Sequence[Layer]) -> Iterator[tuple[range, bool]]:
    """Each region, and whether its layers will be LSTMs."""
    last_lstm = _last_lstm(layers)
    for region in _regions(layers):
        yield region, len(layers[region.start].shape) == 2 or region.start <= last_lstm


def _is_pointwise(layer: Layer, rank: int) -> bool:
    """Whether it works on each cell or step by itself, in tensors of this rank."""
    if layer.type == "Convolution2D" and layer.weights[0].shape[2:] != (1, 1):
        return False
    return len(layer.shape) == rank and layer.type in _POINTWISE


def _last_lstm(layers: Sequence[Layer]) -> int:
    """The position of the last layer that must be an LSTM, or -1.

    That includes a softplus among branches: it overflows, so other values cannot pass through it.
    """
    found = [at for at, layer in enumerate(layers) if layer.type in ("LSTM", "Gated")]
    for region in _regions(layers):
        found += [at for at in region if layers[at].activation.fn == "softplus"]
    return max(found, default=-1)
