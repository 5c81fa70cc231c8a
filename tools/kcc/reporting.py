"""The parts of a report, as JSON values."""

from collections.abc import Iterable
from typing import Any

from kcc.backends.target import PortInfo
from kcc.compiler.ir.facts import Facts
from kcc.passes.manager import PassRecord


def describe_model(facts: Facts) -> dict[str, Any]:
    return {
        "name": facts.name,
        "source": facts.source,
        "container": facts.container,
        "keras": facts.keras_version,
        "backend": facts.backend,
        "has_weights": facts.has_weights,
        "layer_count": len(facts.layers),
        "parameters": sum(layer.parameters for layer in facts.layers.values()),
    }


def describe_port(port: PortInfo) -> dict[str, Any]:
    described = {"name": port.name, "dtype": port.dtype}
    state = {"state": port.state} if port.state else {}
    return {**described, "axes": list(port.axes), "shape": list(port.shape), **state}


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
