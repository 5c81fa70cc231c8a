"""Writes a graph and its weights as one file."""

from __future__ import annotations

import json
import os
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from kcc.compiler import limits
from kcc.compiler.errors import InputError, KccError, UnsupportedError
from kcc.compiler.ir import printer
from kcc.compiler.ir.protocols import GraphLike
from kcc.compiler.ir.weights import Weight, with_sources
from kcc.compiler.replacing import copy_access, stage_in, write_errors_reported
from kcc.compiler.saved import layout
from kcc.compiler.saved.json_values import to_json
from kcc.compiler.saved.layout import Manifest, WeightRecord

_FIRST_NAME_OFFSET = 30
_UNIX = 3


def save_graph(graph: GraphLike, place: str | os.PathLike[str]) -> None:
    path = Path(place)
    _expect_printable_ops(graph)
    with write_errors_reported(path):
        real = Path(os.path.realpath(path))
        if real.exists():
            _expect_replaceable(real, path, graph.info.files)
        for check in graph.info.checksums:  # damaged weights must not get fresh checksums
            check()
        with stage_in(real.parent) as stage:
            staged = stage / "graph"
            with zipfile.ZipFile(staged, "w") as archive:
                _write(archive, graph)
            if real.exists():
                copy_access(real, staged)
            os.replace(staged, real)


def _expect_printable_ops(graph: GraphLike) -> None:
    refusals = [
        graph.info.refusal(
            next(iter(node.layers), node.name),
            f"the field {name!r} of its {type(node.op).__name__} has no text form",
        )
        for each in printer.graphs_in_order(graph)
        for node in each.nodes()
        for name in printer.unreadable_fields(node.op)
    ]
    if refusals:
        hint = (
            "Make the op a dataclass of numbers, strings and tuples, with its arrays as operands; "
            "or keep the graph with pickle."
        )
        raise graph.info.unsupported("the graph cannot be saved", refusals, hint)


def _expect_replaceable(real: Path, path: Path, model_files: tuple[str, ...]) -> None:
    if not real.is_file():
        raise InputError(f"cannot write {path}: it exists and is not a file; choose another")
    if any(os.path.exists(name) and real.samefile(name) for name in model_files):
        raise InputError(f"cannot write {path}: the graph is read from it; choose another name")
    with real.open("rb") as file:
        head = file.read(_FIRST_NAME_OFFSET + len(layout.VERSION_MEMBER))
    if head and head[_FIRST_NAME_OFFSET:] != layout.VERSION_MEMBER.encode():
        raise InputError(
            f"cannot write {path}: it exists and is not a saved graph; "
            "remove it, or choose another name"
        )


def _write(archive: zipfile.ZipFile, graph: GraphLike) -> None:
    _add_text(archive, layout.VERSION_MEMBER, f"{layout.VERSION}\n")
    _add_text(archive, layout.TEXT_MEMBER, printer.format_graph(graph))
    loaded = list(printer.weights_in_order(graph))
    derived = _derived(loaded)
    indices: dict[Weight, int] = {}
    records = []
    for weight in with_sources(loaded, follow=derived.__contains__):
        sources = tuple(indices[x] for x in weight.sources) if weight in derived else ()
        indices[weight] = len(indices)
        records.append(_add_weight(archive, layout.weight_member(indices[weight]), weight, sources))
    # The manifest comes last, because reading the weights can add warnings.
    annotations = tuple(each.annotations() for each in printer.graphs_in_order(graph))
    loads = tuple(indices[weight] for weight in loaded)
    manifest = to_json(Manifest(graph.info, annotations, tuple(records), loads))
    for key in layout.UNSAVED_INFO:
        del manifest["model"][key]
    _add_text(archive, layout.MANIFEST_MEMBER, json.dumps(manifest) + "\n")


def _derived(loaded: list[Weight]) -> set[Weight]:
    """The weights to store as a move of their sources: those that share a source with another."""
    everything = with_sources(loaded)
    uses = Counter([*set(loaded), *(source for weight in everything for source in weight.sources)])
    derived: set[Weight] = set()
    for weight in everything:
        # A gather takes as much room as the data, and only training has a use for it.
        is_worthwhile = weight.trainable or _kind_of_move(weight) != "gather"
        if is_worthwhile and any(uses[x] > 1 or x in derived for x in weight.sources):
            derived.add(weight)
    return derived


def _kind_of_move(weight: Weight) -> str:
    kind = weight.move[0] if weight.move else ""
    return kind if kind in ("reshape", "astype", "transpose") else "gather"


def _add_weight(
    archive: zipfile.ZipFile, member: str, weight: Weight, sources: tuple[int, ...]
) -> WeightRecord:
    kind: Any = _kind_of_move(weight) if sources else "stored"
    if kind == "gather":
        _add(archive, member, weight.positions().astype(layout.POSITION_TYPE))
    elif kind == "stored":
        data = weight.read_if_present()
        if isinstance(data, KccError):
            kind = "absent"
        else:
            _add(archive, member, data.astype(weight.dtype.newbyteorder("<"), copy=False))
    return WeightRecord(
        weight.shape,
        weight.dtype.name,
        weight.name,
        weight.origin,
        weight.parameter,
        weight.folded,
        weight.elided,
        weight.precision_sensitive,
        kind,
        sources,
        weight.move[1] if kind == "transpose" else (),
    )


def _add_text(archive: zipfile.ZipFile, member: str, text: str) -> None:
    data = text.encode()
    if len(data) > limits.MAX_CONFIG_BYTES:
        raise UnsupportedError(
            f"the graph is too large to save: its {member} would take {len(data):,} bytes, past "
            f"the limit of {limits.MAX_CONFIG_BYTES:,}; keep it with pickle"
        )
    _add(archive, member, np.frombuffer(data, np.uint8))


def _add(archive: zipfile.ZipFile, member: str, array: Any) -> None:
    """Uncompressed, and with nothing of the time or the machine, so that the bytes repeat."""
    entry = zipfile.ZipInfo(member)
    entry.create_system, entry.external_attr = _UNIX, 0o644 << 16
    archive.writestr(entry, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
