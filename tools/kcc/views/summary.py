"""What `kcc MODEL` prints: the layers, the ports, and which targets take the model."""

from __future__ import annotations

import io
import re
import shutil
from dataclasses import replace
from typing import Any

from kcc.backends.registry import targets
from kcc.backends.target import PortInfo
from kcc.compilation import Request
from kcc.compiler.errors import KccError, UnsupportedError, printable
from kcc.compiler.ir import syntax
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.dialects.text_layers import string_inputs
from kcc.overhead import Overhead, likeliest_native_first
from kcc.reporting import describe_model, describe_port, describe_text, format_bytes, is_from_keras
from kcc.survey import Survey, is_native
from kcc.views.layer_table import LayerSummary, layer_table


def summarize(graph: Graph, request: Request) -> dict[str, Any]:
    """Each target is tried with the flags of `request`."""
    layers = layer_table(graph)
    costs = [layer.multiply_adds for layer in layers]
    totals = {
        "parameters": sum(layer.parameters for layer in layers),
        "multiply_adds": None if None in costs else sum(cost or 0 for cost in costs),
    }
    strings = string_inputs(graph.info)
    inputs = [
        PortInfo.of(port, dtype="string" * (port.value.node.origin in strings))
        for port in graph.inputs
    ]
    survey = Survey(graph)
    outcomes = {name: survey.attempt(replace(request, target=name)) for name in targets()}

    def native(costly: str) -> str | None:
        return next((n for n in likeliest_native_first(costly) if is_native(outcomes[n])), None)

    return {
        "model": {**describe_model(graph.info), **totals},
        "layers": list(map(_describe_layer, layers)),
        "inputs": list(map(describe_port, inputs)),
        **describe_text(graph, inputs),
        "outputs": [describe_port(PortInfo.of(port)) for port in graph.outputs],
        "targets": {name: _verdict(outcome) for name, outcome in outcomes.items()},
        "costs": {
            name: replace(outcome, native_target=native(name)).as_json()
            for name, outcome in outcomes.items()
            if isinstance(outcome, Overhead)
        },
        "warnings": graph.all_warnings(),
    }


def _describe_layer(layer: LayerSummary) -> dict[str, Any]:
    return {
        "name": layer.name,
        "class": layer.class_name,
        "output_shapes": [
            None if shape is None else [-1 if size is None else size for size in shape]
            for shape in layer.output_shapes
        ],
        "parameters": layer.parameters,
        "multiply_adds": layer.multiply_adds,
        "activation_bytes": layer.activation_bytes,
    }


def _verdict(outcome: Overhead | KccError) -> dict[str, Any]:
    if isinstance(outcome, Overhead):
        return {"accepted": True, "obstacles": []}
    refusals = outcome.refusals if isinstance(outcome, UnsupportedError) else ()
    return {"accepted": False, "obstacles": list(map(str, refusals or [outcome]))}


def format_summary(summary: dict[str, Any]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cells(*values: str) -> list[Text]:
        return [Text(printable(value)) for value in values]

    model = summary["model"]
    texts = [Column(title, overflow="fold") for title in ("layer", "class", "output")]
    numbers = [
        Column(title, justify="right", no_wrap=True)
        for title in ("params", "mult-adds", "activations")
    ]
    layers = Table(
        *texts, *numbers, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False
    )
    for layer in summary["layers"]:
        shapes = ", ".join(map(_format_shape, layer["output_shapes"]))
        counts = map(_count, (layer["parameters"], layer["multiply_adds"]))
        memory = "?" if (size := layer["activation_bytes"]) is None else format_bytes(size)
        layers.add_row(*cells(layer["name"], layer["class"], shapes, *counts, memory))
    layers.add_row("total", "", "", _count(model["parameters"]), _count(model["multiply_adds"]))
    info = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for side in ("input", "output"):
        for port in summary[f"{side}s"]:
            known = port["dtype"] != DType.UNKNOWN
            type_ = f"{port['dtype']} {_format_shape(port['shape'])}" if known else "?"
            info.add_row(*cells(side, f"{port['name']}: {type_}"))
    info.add_row()
    for name, verdict in summary["targets"].items():
        first, *more = verdict["obstacles"] or [""]
        first = re.sub(r"\.?\n", ". ", first)
        refusal = f"no: {first}" + (f" (and {len(more)} more)" if more else "")
        warning = summary["costs"].get(name, {}).get("warning")
        consent = f"yes, but {warning}" if warning else "yes"
        info.add_row(*cells(name, consent if verdict["accepted"] else refusal))
    text = io.StringIO()
    console = Console(
        file=text, width=shutil.get_terminal_size((120, 24)).columns, color_system=None
    )
    console.print(*cells(_headline(model)), "", layers, "", info, sep="\n")
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _headline(model: dict[str, Any]) -> str:
    if model["container"] == syntax.CONTAINER:
        advice = "" if model["has_weights"] else "; no weights, so compile with --init-weights"
        return f"{model['source']}: {model['container']}{advice}"
    if not is_from_keras(model["container"], model["keras"]):
        return f"{model['source']}: {model['container']}"
    writer = f"Keras {model['keras']}" if model["keras"] else "a Keras that left no version"
    backend = f" on {model['backend']}" if model["backend"] else ""
    weights = (
        "" if model["has_weights"] else "; no weights, so compile with --weights or --init-weights"
    )
    return f"{model['source']}: {model['container']}, written by {writer}{backend}{weights}"


def _format_shape(shape: list[int] | None) -> str:
    return "?" if shape is None else str(tuple(None if size < 0 else size for size in shape))


def _count(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"
