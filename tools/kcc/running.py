"""Evaluates a graph or a compiled file on a user's inputs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kcc.compiler.errors import InputError, UsageError, unknown_name
from kcc.compiler.ir.graph import Graph, LayerOutput, Value
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.opaque import refuse_opaque
from kcc.compiler.ir.printer import graphs_in_order
from kcc.compiler.ir.types import Array

_GPU_ADVICE = "this is the CPU's result; for the GPU, compile the model again"


def simulator_for(
    path: Path, warn: Callable[[str], None]
) -> Callable[[list[Array]], dict[str, Array]] | None:
    """A function that runs a Barracuda or Kerasify file. None for any other file."""
    from kcc.backends.barracuda import simulator as barracuda
    from kcc.backends.kerasify import simulator as kerasify

    if not os.path.isfile(path):
        return None
    if barracuda.recognizes(path):
        return lambda inputs: barracuda.run_file(
            path, inputs, lambda fault: warn(f"{path}: {fault}; {_GPU_ADVICE}")
        )
    if kerasify.recognizes(path):
        return lambda inputs: dict(kerasify.run_file(path, inputs))
    return None


def run_graph(graph: Graph, inputs: Sequence[Any]) -> list[Array]:
    arrays = _in_port_order(graph, inputs)
    refuse_opaque(graph, [port.value for port in graph.outputs])
    return [np.array(array) for array in _evaluate(graph, arrays)]


def run_layers(graph: Graph, inputs: Sequence[Any], names: Iterable[str]) -> dict[str, list[Array]]:
    """The results of the named layers and nodes, from one evaluation."""
    arrays = _in_port_order(graph, inputs)
    by_layer: dict[str, list[tuple[LayerOutput, Value]]] = {}
    for output, value in sorted(layer_results(graph), key=lambda found: found[0].position):
        by_layer.setdefault(output.layer, []).append((output, value))
    printed = {x.name: [x] for node in graph.nodes() for x in node.results}
    printed = {node.name: list(node.results) for node in graph.nodes()} | printed
    wanted = {}
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"a layer is given by its name, not as {name!r}")
        wanted[name] = by_layer.get(name) or [
            (LayerOutput(name), value) for value in _printed_as(graph, printed, name)
        ]
    values = [value for found in wanted.values() for _, value in found]
    refuse_opaque(graph, values)
    results = iter(_evaluate(graph, arrays, values))
    return {
        name: [np.array(output.to_keras(next(results))) for output, _ in found]
        for name, found in wanted.items()
    }


def _printed_as(graph: Graph, printed: Mapping[str, list[Value]], name: str) -> list[Value]:
    """A node's results. It needs its `%` only if a Keras layer has the same name."""
    if name in graph.info.layers:
        namesake = f", or ask for the node {'%' + name!r}" if name in printed else ""
        raise UsageError(
            f"a pass has removed the result of layer {name!r}; "
            f"run the graph from kcc.load{namesake}"
        )
    bare = name.removeprefix("%")
    if quoted := re.fullmatch(r'(".*")(#\d+)?', bare):
        with suppress(ValueError):
            bare = json.loads(quoted[1]) + (quoted[2] or "")
    if bare in printed:
        return printed[bare]
    if any(body.has_name(bare) for body in graphs_in_order(graph)):
        raise UsageError(f"{name!r} has a value at each step of a Loop; ask for the Loop's results")
    raise UsageError(unknown_name("layer", name, list({**graph.info.layers, **printed})))


def _evaluate(graph: Graph, arrays: list[Array], wanted: list[Value] | None = None) -> list[Array]:
    """A well-typed graph can fail only on the sizes given for its dynamic dimensions."""
    try:
        return evaluate(graph, arrays, wanted)
    except (ValueError, ZeroDivisionError) as error:
        if not (problem := _why_sizes_fail(graph, arrays)):
            raise
        shapes = (f"{p.name!r} {list(x.shape)}" for p, x in zip(graph.inputs, arrays, strict=True))
        raise InputError(
            f"cannot run {graph.info.source} on {', '.join(shapes)}: {problem}"
        ) from error


def _why_sizes_fail(graph: Graph, arrays: list[Array]) -> str:
    if not all(array.size for array in arrays):
        return "an input is empty; give at least one sample, with no axis of size 0"
    if len({array.shape[:1] for array in arrays}) > 1:
        return "give every input the same number of samples"
    if not all(isinstance(size, int) for p in graph.inputs for size in p.keras_type.shape[1:]):
        return "its layers cannot take these sizes; --input-shape with them names the layer"
    return ""


def layer_results(graph: Graph) -> list[tuple[LayerOutput, Value]]:
    """The values that are still some Keras layer's result, in the graph's order."""
    return [
        (output, v) for node in graph.nodes() for v in node.results for output in v.layer_outputs
    ]


def _in_port_order(graph: Graph, inputs: Sequence[Any]) -> list[Array]:
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        names = [port.name for port in graph.inputs]
        if set(inputs[0]) != set(names):
            raise InputError(f"the model's inputs are {names}, not {list(inputs[0])}")
        inputs = [inputs[0][name] for name in names]
    elif len(inputs) == 1 and len(graph.inputs) > 1 and isinstance(inputs[0], list | tuple):
        inputs = inputs[0]
    try:
        arrays = [np.asarray(data) for data in inputs]
    except ValueError as error:
        raise InputError(f"an input is not an array: {error}") from error
    for array in arrays:
        if array.dtype.kind not in "fiub":
            raise InputError(f"an input holds {array.dtype}, not numbers")
    return arrays
