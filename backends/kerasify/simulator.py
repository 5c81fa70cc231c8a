"""Runs a Kerasify file as the C++ runtimes would, on a whole batch of samples.

It raises `InputError` where they fail, and also where they would read the wrong memory.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import reduce

import networkx as nx
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcc.backends.kerasify.format import CHAIN_OUTPUT, GRAPH, Dialect, Layer, Model
from kcc.backends.kerasify.reader import read_model, require
from kcc.compiler.errors import InputError
from kcc.compiler.ir.types import Array
from kcc.compiler.ops import Unary

# Each Merge can double a tensor, so a tiny file could otherwise fill the memory.
_MAX_MERGED_ELEMENTS = 1 << 26


def recognizes(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb") as file:
            read_model(file)
    except (OSError, InputError):
        return False
    return True


def run_file(
    path: str | os.PathLike[str], inputs: Sequence[Array], dialect: Dialect | None = None
) -> dict[str, Array]:
    """The outputs by name, for inputs in the file's order and layout, with a batch axis first."""
    try:
        with open(path, "rb") as file:
            return run(read_model(file, dialect), inputs)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def run(model: Model, inputs: Sequence[Array]) -> dict[str, Array]:
    require(
        len(inputs) == len(model.inputs), f"it has the inputs {model.inputs}, not {len(inputs)}"
    )
    batches = [np.asarray(x, np.float32) for x in inputs]
    require(
        all(x.ndim > 1 and x.size and len(x) == len(batches[0]) for x in batches),
        "each input needs a batch axis first, with the same number of samples",
    )
    with np.errstate(all="ignore"):
        if model.dialect is GRAPH:
            return _run_graph(model, dict(zip(model.inputs, batches, strict=True)))
        require(
            all(each.type != "Embedding" for each in model.layers[1:]), "an Embedding is not first"
        )
        return {CHAIN_OUTPUT: reduce(lambda x, layer: _apply(layer, [x]), model.layers, batches[0])}


def _run_graph(model: Model, values: dict[str, Array]) -> dict[str, Array]:
    layers = {layer.name: layer for layer in model.layers}  # of two with one name, the later counts
    needs: nx.DiGraph[str] = nx.DiGraph()
    needs.add_nodes_from([*model.inputs, *model.outputs])
    needs.add_edges_from((name, source) for name in layers for source in layers[name].inputs)
    require(nx.is_directed_acyclic_graph(needs), "a layer depends on itself")
    needed = {*model.inputs, *model.outputs}
    order = list(nx.topological_sort(needs))
    for name in order:
        needed.update(needs[name] if name in needed else ())
    for name in filter(needed.__contains__, reversed(order)):
        require(name in layers, f"no layer is called {name!r}")
        if name not in values:
            values[name] = _apply(layers[name], [values[source] for source in layers[name].inputs])
    return {name: values[name] for name in model.outputs}


def _apply(layer: Layer, operands: Sequence[Array]) -> Array:
    shapes = [x.shape[1:] for x in operands]
    if not _fits(layer, shapes):
        raise InputError(
            f"a {layer.type} layer with weights {[w.shape for w in layer.weights]} "
            f"cannot take samples of shape {', '.join(map(str, shapes))}"
        )
    x, weights = operands[0], [weight.read() for weight in layer.weights]
    match layer.type:
        case "Merge":
            require(
                sum(x[0].size for x in operands) <= _MAX_MERGED_ELEMENTS, "a Merge is too large"
            )
            x = np.concatenate(operands, 1)
        case "Dense":
            x = x.reshape(len(x), -1) @ weights[0] + weights[1]
        case "Convolution2D":
            windows = sliding_window_view(x, weights[0].shape[2:], (2, 3))
            sums = [np.tensordot(weights[0], w, ((1, 2, 3), (0, 3, 4))) for w in windows]
            x = np.stack(sums) + weights[1][:, None, None]
        case "MaxPooling2D":
            rows, columns = layer.pool
            x = sliding_window_view(x, layer.pool, (2, 3))[:, :, ::rows, ::columns].max((4, 5))
        case "Flatten":
            x = x.reshape(len(x), -1)
        case "Embedding":
            whole = (x == x.round()) & (x >= 0) & (x < len(weights[0]))
            require(whole.all(), f"ids must be whole numbers below {len(weights[0])}")
            x = weights[0][x.astype(np.int64).reshape(len(x), -1)]
        case "LSTM":
            return _lstm(layer, x, weights)
    return _activate(layer.activation, x)


def _fits(layer: Layer, operands: Sequence[tuple[int, ...]]) -> bool:
    if layer.type == "Merge":
        return len({shape[1:] for shape in operands}) == 1
    if len(operands) != 1 or layer.type == "Input":
        return False
    (x,), weights = operands, [weight.shape for weight in layer.weights]
    match layer.type:
        case "Dense":
            return x in (weights[0][:1], (1, weights[0][0])) and weights[1] == weights[0][1:]
        case "Convolution2D":
            filters, channels, *window = weights[0]
            return _holds_window(x, window) and x[0] == channels and weights[1] == (filters,)
        case "MaxPooling2D":
            return _holds_window(x, layer.pool)
        case "Embedding":
            return x[:-1] in ((), (1,))
        case "LSTM":
            (units,) = weights[2]
            return len(x) == 2 and weights == [(x[1], units), (units, units), (units,)] * 4
    return True


def _holds_window(image: tuple[int, ...], window: Sequence[int]) -> bool:
    return len(image) == 3 and image[1] >= window[0] and image[2] >= window[1]


def _activate(function: Unary, x: Array) -> Array:
    # The runtimes' softplus overflows.
    y = np.log(1 + np.exp(x)) if function.fn == "softplus" else function.evaluate(x)
    return np.asarray(y, np.float32)


def _lstm(layer: Layer, x: Array, weights: Sequence[Array]) -> Array:
    gates = [weights[first : first + 3] for first in (0, 3, 6, 9)]
    h = c = np.zeros((len(x), len(weights[2])), np.float32)
    outputs = []
    for step in x.swapaxes(0, 1):
        i, f, new, o = (step @ kernel + h @ recurrent + bias for kernel, recurrent, bias in gates)
        c = _activate(layer.gate, f) * c + _activate(layer.gate, i) * _activate(
            layer.activation, new
        )
        h = _activate(layer.gate, o) * _activate(layer.activation, c)
        outputs.append(h)
    return np.stack(outputs if layer.sequences else outputs[-1:], 1)
