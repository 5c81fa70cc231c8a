"""Opens a saved graph. Each weight stays in the file until it is read."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.compiler import limits
from kcc.compiler.errors import InputError, NoDataError
from kcc.compiler.ir import syntax
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.parser import Constant, parse_graph
from kcc.compiler.ir.printer import graphs_in_order
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.archive import Archive
from kcc.compiler.keras.containers.blob import bad_file, damage_reported, damaged
from kcc.compiler.keras.containers.contents import Contents
from kcc.compiler.keras.containers.text import parse_json
from kcc.compiler.saved import layout
from kcc.compiler.saved.json_values import from_json
from kcc.compiler.saved.layout import Manifest, WeightRecord

_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def read_graph(contents: Contents) -> Graph:
    archive = contents.saved_graph
    assert archive is not None
    _expect_known_version(archive)
    with damage_reported(archive.label):
        written = parse_json(_read_text(archive, layout.MANIFEST_MEMBER), archive.label)
        manifest: Manifest = from_json(Manifest, written, "manifest")
        graph = _parse(archive, manifest)
        # A graph that began as text still does not know how its weights train.
        was_text = manifest.model.container == syntax.CONTAINER
        info = replace(
            manifest.model,
            source=archive.label,
            container=syntax.CONTAINER if was_text else contents.container,
            files=contents.files,
            checksums=(),  # a member's is checked whenever it is read
        )
        graphs = list(graphs_in_order(graph))
        _expect(len(graphs) == len(manifest.graphs), "the manifest and the text differ in bodies")
        for each, own in zip(graphs, manifest.graphs, strict=True):
            each.info = info
            each.annotate(own)
    return graph


def _expect_known_version(archive: Archive) -> None:
    found = re.fullmatch(rb"([1-9]\d{0,8})\s*", _read_text(archive, layout.VERSION_MEMBER))
    if not found:
        raise damaged(archive.label, f"{layout.VERSION_MEMBER} holds no version")
    if int(found[1]) > layout.VERSION:
        raise bad_file(
            archive.label,
            f"a graph saved in format version {int(found[1])}, and this kcc reads up to version "
            f"{layout.VERSION}; upgrade kcc, or compile the Keras model itself",
        )


def _read_text(archive: Archive, member: str) -> bytes:
    size = archive.size_of(member)
    if size > limits.MAX_CONFIG_BYTES:
        raise damaged(
            archive.label,
            f"{member} has {size:,} bytes, past the limit of {limits.MAX_CONFIG_BYTES:,}",
        )
    return bytes(archive.read(member))


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _parse(archive: Archive, manifest: Manifest) -> Graph:
    weights: list[Weight] = []
    for record in manifest.weights:
        weights.append(_weight(archive, record, weights))
    _expect(all(0 <= i < len(weights) for i in manifest.loads), "a Load's weight is not listed")
    pending = [weights[index] for index in reversed(manifest.loads)]

    def next_weight(constant: Constant) -> Weight:
        _expect(bool(pending), "the text has more constants than the manifest")
        weight, wanted = pending.pop(), constant.weight
        fits = (weight.shape, weight.dtype) == (wanted.shape, wanted.dtype)
        _expect(fits, f"the manifest has {weight} where the text has {wanted}")
        return weight

    text = _read_text(archive, layout.TEXT_MEMBER).decode()
    graph = parse_graph(text, f"{archive.label} ({layout.TEXT_MEMBER})", next_weight)
    _expect(not pending, "the manifest has more constants than the text")
    return graph


def _weight(archive: Archive, record: WeightRecord, earlier: list[Weight]) -> Weight:
    member, shape = layout.weight_member(len(earlier)), record.shape
    is_sized = min(shape, default=0) >= 0 and math.prod(shape) <= limits.MAX_SIZE
    _expect(is_sized, f"{member} cannot have the shape {shape}")
    _expect(bool(_DTYPE.fullmatch(record.dtype)), f"{member} cannot be of type {record.dtype!r}")
    _expect(all(0 <= i < len(earlier) for i in record.sources), f"{member} lacks a source")
    sources, dtype = [earlier[index] for index in record.sources], np.dtype(record.dtype)
    match record.data, sources:
        case "stored", []:
            weight = _stored(archive, member, shape, dtype)
        case "absent", []:
            weight = Weight(shape, partial(_absent, archive.label, record.name), dtype=dtype)
        case "reshape", [source]:
            weight = source.reshape(*shape)
        case "astype", [source]:
            weight = source.astype(dtype)
        case "transpose", [source] if sorted(record.axes) == list(range(len(source.shape))):
            weight = source.transpose(*record.axes)
        case "gather", [_, *_] if (count := sum(x.size for x in sources)) <= limits.MAX_SIZE:
            positions = _stored(archive, member, shape, np.dtype(layout.POSITION_TYPE))
            read = partial(_positions, archive.label, positions, count)
            weight = Weight.gather(sources, shape, read)
        case _:
            raise ValueError(f"{member} cannot be made from its sources")
    is_as_listed = (weight.shape, weight.dtype) == (shape, dtype) and weight not in sources
    _expect(is_as_listed, f"{member} does not fit its sources")
    weight.name, weight.origin, weight.parameter = record.name, record.origin, record.parameter
    weight.folded, weight.precision_sensitive = record.folded, record.precision_sensitive
    weight.elided = record.elided
    return weight


def _stored(archive: Archive, member: str, shape: tuple[int, ...], dtype: np.dtype) -> Weight:
    size, wanted = archive.size_of(member), math.prod(shape) * dtype.itemsize
    _expect(size == wanted, f"{member} has {size:,} bytes, not {wanted:,}")

    def read() -> Array:
        return np.frombuffer(archive.read(member), dtype.newbyteorder("<")).reshape(shape)

    return Weight(shape, read, dtype=dtype)


def _positions(label: str, stored: Weight, count: int) -> Array:
    positions = stored.read()
    if positions.size and not 0 <= positions.min() <= positions.max() < count:
        raise damaged(label, "a weight takes elements that its sources lack")
    return positions


def _absent(label: str, name: str) -> Array:
    raise InputError(
        f"{label}: the weight {name!r} had no values when the graph was saved; compile the Keras "
        "model itself, with --weights or --init-weights"
    ) from NoDataError()
