"""A TensorFlow.js layers model: Keras's config in `model.json`, with a manifest of raw shards."""

from __future__ import annotations

import math
import posixpath
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers import sniff, tensors
from kcc.compiler.keras.containers.blob import Blob, bad_file, damaged
from kcc.compiler.keras.containers.contents import Contents, architecture, text_of
from kcc.compiler.keras.containers.folders import Folder, expect_inside
from kcc.compiler.keras.containers.layouts import tree_of
from kcc.compiler.keras.containers.tfjs_names import by_layer
from kcc.compiler.keras.model import brief

_DTYPES = {"float32": "<f4", "int32": "<i4", "bool": "?"}
_QUANTIZED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}


def read_tfjs(model: dict[str, Any], label: str, folder: Folder) -> Contents:
    """`model` is the parsed `model.json`, and `folder` holds its shards."""
    contents = _topology(model, label)
    weights: list[Weight] = []
    shards: dict[str, Blob] = {}
    for group in _listed(model.get("weightsManifest") or [], dict, label, "weightsManifest"):
        weights += _Group(group, label, folder, shards).weights()
    if not shards:
        return contents
    if len({weight.name for weight in weights}) < len(weights):
        raise damaged(label, "two weights have one name")
    # The converter keeps the paths of a .keras file as they are.
    is_tree = all(weight.name.split("/")[-2:-1] == ["vars"] for weight in weights)
    return replace(
        contents,
        weights=tree_of(weights, label) if is_tree else by_layer(contents.config, weights, label),
        files=tuple(path for shard in shards.values() for path in shard.local_files),
    )


def _topology(model: dict[str, Any], label: str) -> Contents:
    topology = model["modelTopology"]
    if not isinstance(topology, dict):
        raise damaged(label, "its modelTopology is not a mapping")
    if "node" in topology or model.get("format") == "graph-model":
        raise bad_file(
            label,
            "a TensorFlow.js graph model, which holds no Keras layers; give the Keras file or the "
            "SavedModel that it was converted from",
        )
    contents = architecture(topology.get("model_config", topology), label, "TensorFlow.js")
    return replace(
        contents,
        keras_version=text_of(topology, "keras_version") or contents.keras_version,
        backend=text_of(topology, "backend") or contents.backend,
        compile_config=topology.get("training_config") or contents.compile_config,
    )


def _listed(items: Any, kind: type, label: str, key: str) -> list[Any]:
    if not isinstance(items, list) or not all(type(item) is kind for item in items):
        raise damaged(label, f"its {key} cannot be {brief(items)}")
    return items


class _Group:
    """Weights that lie one after another, in shards that may end in the middle of one."""

    def __init__(
        self, group: dict[str, Any], label: str, folder: Folder, seen: dict[str, Blob]
    ) -> None:
        self._label = label
        self._entries = _listed(group.get("weights"), dict, label, "weights")
        self._shards = []
        for path in _listed(group.get("paths"), str, label, "paths"):
            expect_inside(folder.label, path)
            name = posixpath.normpath(path)
            if name in seen:
                raise damaged(label, f"it lists the shard {path!r} twice")
            seen[name] = folder.shard(name, label)
            self._shards.append(seen[name])
        self._starts = [0, *accumulate(shard.size for shard in self._shards)]

    def weights(self) -> list[Weight]:
        found, start = [], 0
        for entry in self._entries:
            weight, size = self._weight(entry, start)
            found += [] if entry.get("group") == "optimizer" else [weight]
            start += size
        if start != self._starts[-1]:
            for shard in self._shards:
                sniff.refuse_stand_in(shard)
            problem = f"its manifest needs {start:,} bytes, its shards hold {self._starts[-1]:,}"
            raise damaged(self._odd_shard(), problem)
        return found

    def _odd_shard(self) -> str:
        """All shards but the last are of one size, so a short one before that is at fault."""
        full = max((shard.size for shard in self._shards), default=0)
        short = [shard for shard in self._shards[:-1] if shard.size < full] or self._shards[-1:]
        return short[0].label if short else self._label

    def _weight(self, entry: dict[str, Any], start: int) -> tuple[Weight, int]:
        """The weight, and the number of its bytes."""
        name, kind = text_of(entry, "name"), text_of(entry, "dtype")
        shape = tuple(_listed(entry.get("shape"), int, self._label, f"shape of {name!r}"))
        if min(shape, default=0) < 0:
            raise damaged(self._label, f"{name!r} has a negative size")
        tensors.expect_sane_shape(self._label, name, shape)
        quantization = entry.get("quantization")
        stored = _QUANTIZED.get(text_of(quantization, "dtype")) if quantization else None
        if kind not in _DTYPES or (quantization and not stored):
            type_ = brief(quantization if kind in _DTYPES else kind)
            raise bad_file(self._label, f"weight {name!r} is of a type that kcc lacks, {type_}")
        dtype = np.dtype(stored or _DTYPES[kind])
        size = math.prod(shape) * dtype.itemsize

        def read() -> Array:
            return self._bytes(start, size).view(dtype).reshape(shape)

        if dtype.kind != "u":
            return tensors.lazy_weight(name, shape, dtype, read), size
        scale, low = (self._number(entry["quantization"], key) for key in ("scale", "min"))

        def widened() -> Array:
            # Each level is worked out in float64, as in JavaScript, and rounded only once.
            with np.errstate(over="ignore", invalid="ignore"):
                levels = np.arange(1 << 8 * dtype.itemsize) * scale + low
                levels = levels if kind == "float32" else np.floor(levels + 0.5)
                return np.asarray(levels.astype(_DTYPES[kind])[read()])

        return tensors.lazy_weight(name, shape, np.dtype(_DTYPES[kind]), widened), size

    def _number(self, quantization: dict[str, Any], key: str) -> float:
        number = quantization.get(key)
        if not isinstance(number, int | float) or not abs(number) < 1e39:
            raise damaged(self._label, f"a quantized weight has the {key} {brief(number)}")
        return float(number)

    def _bytes(self, start: int, size: int) -> Array:
        data = np.empty(size, np.uint8)
        for shard, first in self._shards_from(start):
            if first >= start + size:
                break
            skipped = max(start - first, 0)
            shard.read_into(data[first + skipped - start : first + shard.size - start], skipped)
        return data

    def _shards_from(self, start: int) -> Iterator[tuple[Blob, int]]:
        for index in range(bisect_right(self._starts, start) - 1, len(self._shards)):
            yield self._shards[index], self._starts[index]
