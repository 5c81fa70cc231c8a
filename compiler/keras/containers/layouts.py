"""The ways in which Keras has laid out a model in HDF5."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kcc.compiler import limits
from kcc.compiler.errors import InputError
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import Blob, bad_file, damaged
from kcc.compiler.keras.containers.contents import Contents, architecture
from kcc.compiler.keras.containers.hdf5 import Hdf5, as_text, open_hdf5
from kcc.compiler.keras.containers.text import parse_json, too_deep
from kcc.compiler.keras.model import TEXT_LAYERS, dicts_in
from kcc.compiler.keras.stored import OLD_LAYERS_GROUP, ListedWeights, StoredWeights, WeightTree

_LAYER_LISTS = {"layers", OLD_LAYERS_GROUP}
_TRAINING_STATE = re.compile(r"_?(optimizer|metrics|compiled?_(metrics|loss)|loss_tracker)")


def read_hdf5(blob: Blob) -> Contents:
    with open_hdf5(blob) as file:
        root = file.open(b"")
        contents = Contents("HDF5")
        if config := file.string(root, "model_config"):
            contents = architecture(parse_json(config, blob.label), blob.label, "HDF5")
        if training := file.string(root, "training_config"):
            contents = replace(contents, compile_config=parse_json(training, blob.label))
        weights = _weights(file, contents.config)
        if weights is None and contents.config is None:
            raise bad_file(
                blob.label,
                "an HDF5 file that holds neither a Keras model nor Keras weights; "
                "give the file that model.save() wrote",
            )
        return replace(
            contents,
            weights=weights,
            keras_version=as_text(file.string(root, "keras_version")) or contents.keras_version,
            backend=as_text(file.string(root, "backend")) or contents.backend,
            files=blob.local_files,
        )


def read_group_names(blob: Blob) -> dict[str, str]:
    """The name of the layer that each group belongs to. Keras records them from 3.6 on."""
    with open_hdf5(blob) as file:
        groups = [path for path in file.paths if path.rpartition(b"/")[2] == b"vars"]
        names = {path: file.string(file.open(path), "name") for path in groups}
    return {as_text(path.rpartition(b"/")[0]): as_text(x) for path, x in names.items() if x}


def read_shards(shards: Sequence[Blob]) -> WeightTree:
    """One tree from several files; a layer's variables may be spread over them."""
    root = _Group()
    for shard in shards:
        with open_hdf5(shard) as file:
            _add_to_tree(root, file)
    return root.finished()


def tree_of(weights: Sequence[Weight], label: str) -> WeightTree:
    """The tree of weights that are named by their paths, such as "layers/dense/vars/0"."""
    root = _Group()
    for weight in weights:
        parts = weight.name.split("/")
        if len(parts) > limits.MAX_NESTING:
            raise too_deep(label)
        if not _is_training_state(parts):
            root.at(parts[:-2]).variables[parts[-1]] = weight
    return root.finished()


def _weights(file: Hdf5, config: Any) -> StoredWeights | None:
    for base in (b"model_weights", b""):
        if not base or base in file.paths:
            names = _names(file, file.open(base), "layer_names")
            if names is not None:
                return _listed_layers(file, base, names, config)
    if file.has_attribute(file.open(b""), "nb_layers"):
        return _numbered_layers(file)
    if any(path.rpartition(b"/")[2] == b"vars" for path in file.paths):
        root = _Group()
        _add_to_tree(root, file)
        return root.finished()
    return None


def _names(file: Hdf5, group: Any, attribute: str) -> list[bytes] | None:
    """Keras splits a long list over numbered attributes."""
    names = file.strings(group, attribute)
    if names is None:
        for index in itertools.count():
            part = file.strings(group, f"{attribute}{index}")
            if part is None:
                break
            names = names or []
            names += part
    return names


def _listed_layers(file: Hdf5, base: bytes, layers: list[bytes], config: Any) -> ListedWeights:
    """Keras lists all layers first, so a save that fails leaves a sound file that lacks some."""
    paths = [_joined(base, layer) for layer in layers]
    groups = []
    # The layer that Keras had begun to write is at fault, not those that it never reached.
    for layer, path in zip(layers, paths, strict=True):
        is_there = path in file.paths or not path
        names = _names(file, file.open(path), "weight_names") if is_there else []
        if names is None or any(_joined(path, name) not in file.paths for name in names):
            raise _unfinished(file, as_text(layer), config)
        groups.append((as_text(layer), [file.weight(_joined(path, n), as_text(n)) for n in names]))
    for layer, path in zip(layers, paths, strict=True):
        if path and path not in file.paths:
            raise _unfinished(file, as_text(layer), config)
    path = _joined(base, b"top_level_model_weights")
    own = _names(file, file.open(path), "weight_names") if path in file.paths else None
    paths = [_joined(path, name) for name in own or ()]
    return ListedWeights(groups, [file.weight(p, as_text(p)) for p in paths if p in file.paths])


def _unfinished(file: Hdf5, layer: str, config: Any) -> InputError:
    entries = (item for item in dicts_in(config) if isinstance(item.get("config"), dict))
    kind = next(
        (item.get("class_name") for item in entries if item["config"].get("name") == layer), ""
    )
    way_out = "save the model again, as a .keras file if HDF5 fails"
    if kind in TEXT_LAYERS:
        way_out = (
            "kcc compiles only what reads numbers, so save a model that starts after this layer"
        )
    named = f"{layer!r} ({kind})" if kind else repr(layer)
    return bad_file(
        file.label,
        f"the weights of layer {named} are missing, as when a save fails half-way; {way_out}",
    )


def _joined(base: bytes, name: bytes) -> bytes:
    path = name if name.startswith(b"/") else base + b"/" + name
    return b"/".join(part for part in path.split(b"/") if part not in (b"", b"."))


def _numbered_layers(file: Hdf5) -> ListedWeights:
    """Keras 0.x: `layer_0/param_0` and so on."""

    def numbered(prefix: str) -> list[str]:
        names = (f"{prefix}{index}" for index in itertools.count())
        return list(itertools.takewhile(lambda name: name.encode() in file.paths, names))

    return ListedWeights(
        [
            (layer, [file.weight(path.encode(), path) for path in numbered(f"{layer}/param_")])
            for layer in numbered("layer_")
        ]
    )


@dataclass
class _Group:
    variables: dict[str, Weight] = field(default_factory=dict)
    children: dict[str, _Group] = field(default_factory=dict)

    def at(self, parts: Sequence[str]) -> _Group:
        group = self
        for part in parts:
            if part not in group.children:
                group.children[part] = _Group()
            group = group.children[part]
        return group

    def finished(self) -> WeightTree:
        in_numeric_order = sorted(self.variables, key=lambda key: (len(key), key))
        return WeightTree(
            [self.variables[key] for key in in_numeric_order],
            {name: child.finished() for name, child in self.children.items()},
        )


def _add_to_tree(root: _Group, file: Hdf5) -> None:
    parents = {path.rpartition(b"/")[0] for path in file.paths}
    for path in file.paths:
        parts = as_text(path).replace("\\", "/").split("/")  # Keras 2 on Windows wrote backslashes
        if len(parts) > limits.MAX_NESTING:
            raise too_deep(file.label)
        if _is_training_state(parts):
            continue
        if parts[-1] == "vars":
            root.at(parts[:-1])
        elif parts[-2:-1] == ["vars"]:
            variables, name = root.at(parts[:-2]).variables, "/".join(parts)
            if parts[-1] in variables:
                raise damaged(file.label, f"{name!r} is stored twice")
            variables[parts[-1]] = file.weight(path, name)
        elif path in parents or not file.is_dataset(path):
            root.at(parts)
        elif parts[0] in _LAYER_LISTS:
            raise damaged(file.label, f"{as_text(path)!r} lies outside any 'vars' group")


def _is_training_state(parts: list[str]) -> bool:
    """In a list of layers, a group is named after a class, which may be called anything."""
    parent = ""
    for part in parts:
        if parent not in _LAYER_LISTS and _TRAINING_STATE.match(part):
            return True
        parent = part
    return False
