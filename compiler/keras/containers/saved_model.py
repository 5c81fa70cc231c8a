"""A SavedModel: its weights are in a checkpoint, and if tf.keras wrote it, its config in metadata.

Its TensorFlow graph and functions are left for `traced` to read, if they are needed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from kcc.compiler import limits
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob, bad_file, damage_reported
from kcc.compiler.keras.containers.checkpoint import Checkpoint
from kcc.compiler.keras.containers.contents import Contents, architecture, text_of
from kcc.compiler.keras.containers.folders import Folder
from kcc.compiler.keras.containers.tensorflow_schema import parse_objects, tensorflow
from kcc.compiler.keras.containers.text import parse_json, too_deep
from kcc.compiler.keras.containers.wire import field_of_file
from kcc.compiler.keras.stored import NamedWeights, StoredGraph

_NETWORKS = {"_tf_keras_network", "_tf_keras_sequential"}
_LAYERS = {*_NETWORKS, "_tf_keras_model", "_tf_keras_layer", "_tf_keras_rnn_layer"}
_COLLECTIONS = {"trackable_list_wrapper", "trackable_tuple_wrapper", "trackable_dict_wrapper"}
_CHECKPOINT = "variables/variables"
_STATISTICS = re.compile("moving_|renorm_")


def read_saved_model(graph: Blob, folder: Folder) -> Contents:
    sniff.refuse_stand_in(graph)
    with damage_reported(folder.label):
        meta_graph = field_of_file(graph, tensorflow.SavedModel.META_GRAPHS_FIELD_NUMBER)
        if meta_graph is None:
            raise ValueError("saved_model.pb holds no graph")
        objects = _read_objects(meta_graph)
        files = graph.local_files
        if objects and (separate := folder.find("keras_metadata.pb")):  # from TensorFlow 2.5
            sniff.refuse_stand_in(separate)
            files += separate.local_files
            for node in parse_objects(separate.read_config(), tensorflow.KerasObject):
                objects[node.node_id].metadata = node.metadata
        contents = Contents("SavedModel", backend="tensorflow")
        if objects and objects[0].metadata:
            contents = _architecture(parse_json(objects[0].metadata, folder.label), folder.label)
        read = partial(_read_graph, meta_graph)
        if not objects and not folder.find(f"{_CHECKPOINT}.index"):  # its weights are constants
            traced = StoredGraph(folder.label, read, _no_variable, dict)
            return replace(contents, files=files, traced=traced)
        checkpoint = Checkpoint(folder, _CHECKPOINT)
        variables = _Variables(objects, checkpoint, folder.label)
        return replace(
            contents,
            weights=variables.by_layer(),
            files=files + checkpoint.local_files,
            checksums=(checkpoint.check_sums,),
            traced=StoredGraph(folder.label, read, variables.weight, cache(variables.layers)),
        )


def _read_graph(meta_graph: Blob) -> bytes:
    if meta_graph.size > limits.MAX_GRAPH_BYTES:
        problem = f"its graph is past the limit of {limits.MAX_GRAPH_BYTES:,} bytes"
        raise bad_file(meta_graph.label, f"{problem}; save it with its weights as variables")
    return meta_graph.read(0, meta_graph.size)


def _no_variable(name: int | str) -> Weight:
    raise ValueError(f"{_CHECKPOINT}.index is missing")


@dataclass
class _Object:
    """A Python object that was saved: a layer, a variable, a list, or anything else."""

    children: dict[str, int]
    identifier: str
    metadata: bytes
    variable: Any
    """A SavedVariable message, or None."""

    @cached_property
    def properties(self) -> Any:
        return parse_json(self.metadata, "keras_metadata.pb")


def _read_objects(meta_graph: Blob) -> list[_Object]:
    object_graph = field_of_file(meta_graph, tensorflow.MetaGraphDef.OBJECT_GRAPH_DEF_FIELD_NUMBER)
    objects = []
    packed = object_graph.read_config() if object_graph else b""
    for node in parse_objects(packed, tensorflow.SavedObject):
        user, variable = node.user_object, node.variable if node.HasField("variable") else None
        objects.append(_Object(_children(node), user.identifier, user.metadata, variable))
    return objects


def _children(node: Any) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children}


def _architecture(metadata: Any, label: str) -> Contents:
    model = metadata.get("model_config") or metadata
    config = {"class_name": model.get("class_name"), "config": _plain(model.get("config") or {})}
    if not metadata.get("is_graph_network") and "layers" not in config["config"]:
        config["build_config"] = {"input_shape": _plain(metadata.get("build_input_shape"))}
    return replace(
        architecture(config, label, "SavedModel"),
        keras_version=text_of(metadata, "keras_version"),
        backend=text_of(metadata, "backend"),
        compile_config=_plain(metadata.get("training_config")),
    )


def _plain(value: Any) -> Any:
    """Tuples and shapes as the lists that an HDF5 file would have."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("class_name") in ("__tuple__", "TensorShape") and "items" in value:
        return _plain(value["items"])
    return {key: _plain(item) for key, item in value.items()}


class _Variables:
    """Finds each layer's variables among the objects, and their values in the checkpoint."""

    def __init__(self, objects: list[_Object], checkpoint: Checkpoint, label: str) -> None:
        self._objects, self._checkpoint, self._label = objects, checkpoint, label
        self._weights: dict[int, Weight] = {}
        self._visits = 0
        self._keys = self._checkpoint_keys() if objects else {}

    def by_layer(self) -> NamedWeights:
        root = self._objects[0] if self._objects else None
        is_graph = root and root.metadata and root.identifier in _NETWORKS
        layers = dict(self._layers_of(0, ())) if is_graph else {}
        for number in () if is_graph else self._keys:  # so that all its files are known
            if self._objects[number].variable is not None:
                self.weight(number)
        return NamedWeights(layers, self._checkpoint.objects)

    def layers(self, model: int = 0, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], int]:
        found = {}
        for name, number in self._enter(model, len(path)).children.items():
            if name.startswith("layer-") and (layer := self._objects[number]).metadata:
                key = (*path, text_of(layer.properties, "name"))
                found[key] = number
                found |= self.layers(number, key) if layer.identifier in _NETWORKS else {}
        return found

    def _checkpoint_keys(self) -> dict[int, bytes]:
        """The checkpoint numbers the same objects in its own way, so both are walked together."""
        nodes = self._checkpoint.object_nodes()
        keys, pairs, seen = {}, [(0, 0)], {0}
        for number, checkpoint_number in pairs:
            node = nodes[checkpoint_number]
            self._count_visits(len(node.children) + len(node.attributes))
            for attribute in node.attributes:
                if attribute.name == b"VARIABLE_VALUE":
                    keys[number] = attribute.checkpoint_key
            in_checkpoint = _children(node)
            for name, child in self._objects[number].children.items():
                if child not in seen and name in in_checkpoint:
                    seen.add(child)
                    pairs.append((child, in_checkpoint[name]))
        return keys

    def _layers_of(
        self, model: int, path: tuple[str, ...]
    ) -> Iterator[tuple[tuple[str, ...], list[Weight]]]:
        for name, number in self._enter(model, len(path)).children.items():
            if name.startswith("layer_with_weights-"):
                layer = self._objects[number]
                key = (*path, text_of(layer.properties, "name"))
                if layer.identifier in _NETWORKS:
                    yield from self._layers_of(number, key)
                else:
                    trainable, others = self._variables_of(number, len(key))
                    yield key, [self.weight(n) for n in dict.fromkeys(trainable + others)]

    def _variables_of(self, number: int, depth: int) -> tuple[list[int], list[int]]:
        """The trainable ones and the others, each in Keras's order: own, then sublayers'."""
        owner = self._enter(number, depth)
        trainable, others = self._own_variables(owner)
        is_frozen = owner.identifier in _LAYERS and not owner.properties.get("trainable", True)
        if is_frozen and owner.identifier not in _NETWORKS:
            trainable, others = [], trainable + others
        for number in dict.fromkeys(owner.children.values()):
            if self._objects[number].identifier in _LAYERS | _COLLECTIONS:
                more_trainable, more_others = self._variables_of(number, depth + 1)
                trainable += more_trainable
                others += more_others
        return ([], trainable + others) if is_frozen else (trainable, others)

    def _own_variables(self, owner: _Object) -> tuple[list[int], list[int]]:
        flags = {
            name: variable.trainable
            for name, number in owner.children.items()
            if (variable := self._objects[number].variable) is not None
        }
        if not any(flags.values()):  # the layer was frozen when it was built, and may not be now
            flags = {name: not _STATISTICS.match(name) for name in flags}
        return (
            [owner.children[name] for name in flags if flags[name]],
            [owner.children[name] for name in flags if not flags[name]],
        )

    def weight(self, number: int | str) -> Weight:
        if isinstance(number, str):
            return self._checkpoint.weight(number.encode(), number)
        if number not in self._weights:
            variable = self._objects[number].variable
            if variable is None or number not in self._keys:
                raise ValueError("one of its variables is not in the checkpoint")
            name = f"{variable.name}:0"
            self._weights[number] = self._checkpoint.weight(self._keys[number], name)
        return self._weights[number]

    def _enter(self, number: int, depth: int) -> _Object:
        """Objects may refer to each other in a cycle, or share children without end."""
        if depth > limits.MAX_NESTING:
            raise too_deep(self._label)
        self._count_visits(1 + len(self._objects[number].children))
        return self._objects[number]

    def _count_visits(self, count: int) -> None:
        self._visits += count
        if self._visits > limits.MAX_NODES:
            raise bad_file(
                self._label, f"its objects are past the limit of {limits.MAX_NODES:,} references"
            )
