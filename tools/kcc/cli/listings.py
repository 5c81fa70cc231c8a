"""The small tables that the command line prints."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcc.backends import registry
from kcc.backends.common.listing import ReadableTensor, tensor_info
from kcc.compiler.errors import KccError, NoDataError, cause_of, printable
from kcc.reporting import format_bytes, is_from_keras

if TYPE_CHECKING:
    from kcc.backends.target import PortInfo
    from kcc.compilation import Result
    from kcc.compiler.ir.model_info import ModelInfo
    from kcc.passes.manager import PassRecord

Layers = Sequence[Mapping[str, Any]]


def _columns(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "".join(f"{line}\n" for line in lines)


def passes() -> str:
    from kcc.passes.pipeline import Pipeline

    rows = {s.pass_.name: (s.pass_.name, s.condition, s.pass_.summary) for s in Pipeline().steps()}
    return _columns(rows.values()).rstrip()


def targets() -> str:
    entries = registry.targets().values()
    return _columns((e.name, e.suffix or "folder", e.summary) for e in entries).rstrip()


def supported_layers() -> str:
    from kcc.compiler.keras.builders.activations import activation_names
    from kcc.compiler.keras.layers import all_lowerings

    return "\n\n".join(
        f"{title}:\n" + textwrap.fill(", ".join(sorted(names, key=str.lower)), 100)
        for title, names in (("layers", all_lowerings()), ("activations", activation_names()))
    )


def pass_times(records: Sequence[PassRecord]) -> str:
    rows = [(r.name, f"{r.seconds * 1000:8.1f} ms", r.nodes_before, r.nodes_after) for r in records]
    total = ("total", f"{sum(r.seconds for r in records) * 1000:8.1f} ms", "", "")
    return _columns([("pass", "time".rjust(11), "nodes before", "after"), *rows, total]).rstrip()


def patterns(records: Sequence[PassRecord]) -> str:
    return _columns((record.name, rule, node) for record in records for rule, node in record.fired)


def remarks(record: PassRecord, info: ModelInfo) -> str:
    """By layer. What is the same for many nodes, as in an unrolled layer, is said once."""
    layers: dict[str, dict[tuple[str, str], list[str]]] = {}
    for layer, node, rule, reason in record.remarks:
        layers.setdefault(layer, {}).setdefault((rule, reason), []).append(node)
    lines = [
        f"{record.name}: rewrites made: {len(record.fired)}; layers with remarks: {len(layers)}"
    ]
    for layer, reasons in layers.items():
        lines.append(
            f"  layer {layer!r}" + (f" ({kind})" if (kind := info.class_of(layer)) else "")
        )
        for (rule, reason), (node, *more) in reasons.items():
            others = f" and {len(more)} more" if more else ""
            lines.append(f"    {rule} left %{node}{others}: {reason}")
    return "".join(f"{printable(line)}\n" for line in lines)


def layers_of(result: Result) -> Layers:
    """The layers that the target lists; if it lists none, the graph's nodes in the same form."""
    if result.program and result.program.layers:
        return result.program.layers
    return [
        {
            "name": node.name,
            "type": type(node.op).__name__,
            "inputs": [x.name for x in node.operands if not x.is_constant],
            "tensors": [
                tensor_info(x.name, x.weight.shape, x.weight.read)
                for x in node.operands
                if x.is_constant
            ],
        }
        for node in result.graph.nodes()
        if not node.result.is_constant
    ]


def _layers(described: Layers) -> str:
    return _columns((layer["name"], layer["type"]) for layer in described)


def _layer_links(described: Layers) -> str:
    def reads(layer: Mapping[str, Any]) -> str:
        return f"<- {', '.join(layer['inputs'])}" if layer.get("inputs") else ""

    return _columns((layer["name"], layer["type"], reads(layer)) for layer in described)


def _tensors(described: Layers) -> str:
    listed = [(layer["name"], tensor) for layer in described for tensor in layer.get("tensors", ())]
    headings = _columns((name, x.get("name", ""), list(x["shape"])) for name, x in listed)
    lines = headings.splitlines(keepends=True)
    return "".join(line + _values(x) for line, (_, x) in zip(lines, listed, strict=True))


def _values(tensor: Mapping[str, Any]) -> str:
    """As NumPy prints them: a large tensor by its corners. An architecture alone has none."""
    import numpy as np

    if not isinstance(tensor, ReadableTensor):
        return ""
    try:
        data = tensor.read()
    except KccError as error:
        if cause_of(error, NoDataError) is None:
            raise
        return ""
    text = np.array2string(np.reshape(data, tensor["shape"]).squeeze(), 96, 6, threshold=1000)
    return "".join(f"    {line}\n" for line in text.splitlines() if line)


def _json(described: Layers) -> str:
    return json.dumps(list(described), indent=2, default=str) + "\n"


OF_LAYERS = {"layers": _layers, "layer-links": _layer_links, "tensors": _tensors, "json": _json}
"""By the name of its `--print-` flag."""


def outcome(result: Result, path: Path, size: int, files: int) -> str:
    """The few lines that end a compile."""
    info, program = result.graph.info, result.program
    assert program is not None
    keras = ["Keras", info.keras_version, info.backend and f"on {info.backend}"]
    is_keras = is_from_keras(info.container, info.keras_version)
    writer = f"{' '.join(filter(None, keras))}, " if is_keras else ""
    parameters = sum(layer.parameters for layer in info.layers.values())
    written = len(layers_of(result))
    in_files = f" in {files} files" if files > 1 else ""
    rows = [
        ("read", f"{info.source}: {info.container}, {writer}{parameters:,} parameters"),
        (
            "layers",
            f"{len(info.layers)} in Keras, {written} in {result.compilation.request.target}",
        ),
        *(("input", _port(port)) for port in program.inputs),
        *(("output", _port(port)) for port in program.outputs),
        ("wrote", f"{path}: {format_bytes(size)}{in_files}"),
    ]
    return "\n".join(f"{label:<9}{printable(text)}" for label, text in rows)


def _port(port: PortInfo) -> str:
    moved = port.axes != tuple(range(len(port.axes)))
    layout = f"Keras's axes in the order {list(port.axes)}" if moved else "Keras's layout"
    state = ", a recurrent state" if port.state else ""
    grid = f", scale {port.scale} and zero point {port.zero_point}" if port.scale else ""
    return f"{port.name}: {port.dtype} {list(port.shape)}, {layout}{state}{grid}"
