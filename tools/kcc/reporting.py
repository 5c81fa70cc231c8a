"""The parts of a report, as JSON values."""

from collections.abc import Iterable
from typing import Any

from kcc.backends.target import PortInfo
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.model_info import ModelInfo
from kcc.compiler.ir.syntax import CONTAINER
from kcc.passes.manager import PassRecord


def is_from_keras(container: str, keras_version: str) -> bool:
    """A graph's text has no Keras behind it, and a SavedModel's trace need not have."""
    is_bare_trace = container.endswith("(traced graph)") and not keras_version
    return container != CONTAINER and not is_bare_trace


def describe_model(info: ModelInfo) -> dict[str, Any]:
    return {
        "name": info.name,
        "source": info.source,
        "container": info.container,
        "keras": info.keras_version,
        "backend": info.backend,
        "has_weights": info.has_weights,
        "layer_count": len(info.layers),
        "parameters": sum(layer.parameters for layer in info.layers.values()),
    }


def describe_port(port: PortInfo) -> dict[str, Any]:
    described = {"name": port.name, "dtype": port.dtype}
    state = {"state": port.state} if port.state else {}
    grid = {"scale": port.scale, "zero_point": port.zero_point} if port.scale else {}
    return {**described, "axes": list(port.axes), "shape": list(port.shape), **state, **grid}


def describe_text(graph: Graph, inputs: Iterable[PortInfo]) -> dict[str, Any]:
    """Under "text", the layers on strings, each with the input that takes its result."""
    if all(x.dtype != "unknown" for layer in graph.info.layers.values() for x in layer.outputs):
        return {}
    from kcc.compiler.keras.dialects import text_layers

    found = text_layers.described(graph.info)
    feeds = {
        own.value.node.origin: port.name for own, port in zip(graph.inputs, inputs, strict=False)
    }
    return {"text": [{**x, "input": feeds.get(x["layer"])} for x in found]} if found else {}


def describe_passes(records: Iterable[PassRecord]) -> list[dict[str, Any]]:
    return [
        {
            "name": record.name,
            "seconds": round(record.seconds, 6),
            "nodes_before": record.nodes_before,
            "nodes_after": record.nodes_after,
        }
        for record in records
    ]


def format_bytes(size: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"
