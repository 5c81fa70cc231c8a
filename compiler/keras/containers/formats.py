"""Reads one file or folder, whichever of Keras's containers it is."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob, bad_file, damaged
from kcc.compiler.keras.containers.contents import Contents, architecture, text_of
from kcc.compiler.keras.containers.folders import Folder
from kcc.compiler.keras.containers.layouts import read_hdf5, read_shards
from kcc.compiler.keras.containers.sniff import Kind
from kcc.compiler.keras.containers.text import parse_json
from kcc.compiler.keras.containers.vocabularies import add_vocabularies
from kcc.compiler.keras.stored import WeightTree

_MAX_ARCHIVE_DEPTH = 2
_MAX_CANDIDATES = 20
_TFJS_KEY = re.compile(rb'"(modelTopology|weightsManifest)"\s*:')


def read_file(blob: Blob, beside: Folder, depth: int = 0) -> Contents:
    """`beside` is the folder that holds the file, and `depth` counts the archives around it."""
    match sniff.kind_of(blob):
        case Kind.HDF5:
            contents = read_hdf5(blob)
        case Kind.ZIP:
            contents = _read_archive(blob, depth)
        case Kind.JSON:
            value = parse_json(blob.read_config(), blob.label)
            if isinstance(value, dict) and "weight_map" in value:
                contents = _read_sharded(value["weight_map"], blob.label, beside)
            elif isinstance(value, dict) and "modelTopology" in value:
                from kcc.compiler.keras.containers.tfjs import read_tfjs

                contents = read_tfjs(value, blob.label, beside)
            else:
                contents = architecture(value, blob.label, "JSON")
        case Kind.YAML:
            from kcc.compiler.keras.containers.yaml_text import parse_yaml

            contents = architecture(parse_yaml(blob.read_config(), blob.label), blob.label, "YAML")
        case Kind.SAVED_MODEL:
            from kcc.compiler.keras.containers.saved_model import read_saved_model

            contents = read_saved_model(blob, beside)
    return replace(contents, files=(*blob.local_files, *contents.files))


def read_folder(folder: Folder, container: str = ".keras folder") -> Contents | None:
    """An unzipped `.keras`, a SavedModel or a TensorFlow.js model; None if it is none of them."""
    if graph := folder.find("saved_model.pb"):
        from kcc.compiler.keras.containers.saved_model import read_saved_model

        return read_saved_model(graph, folder)
    config = folder.find("config.json")
    if config is None:
        return _read_tfjs_folder(folder)
    contents = architecture(_json_in(config), config.label, container)
    files = config.local_files
    if metadata := folder.find("metadata.json"):
        contents = replace(contents, keras_version=text_of(_json_in(metadata), "keras_version"))
        files += metadata.local_files
    if stored := folder.find("model.weights.h5") or folder.find("model.weights.json"):
        weights = read_file(stored, folder, _MAX_ARCHIVE_DEPTH)
        if isinstance(weights.weights, WeightTree):
            files += add_vocabularies(contents.config, weights.weights, folder)
        contents = replace(contents, weights=weights.weights, files=files + weights.files)
        return _with_task(contents, folder)
    if "model.weights.npz" in folder.names():
        raise bad_file(
            folder.label,
            "its weights are pickled in model.weights.npz, which kcc never opens; "
            "save the model with weights_format='h5'",
        )
    return replace(contents, files=files)


def _read_tfjs_folder(folder: Folder) -> Contents | None:
    """A browser's download names the JSON after the model, and everything else "model.json"."""
    names = [name for name in folder.names() if name.endswith(".json") and "/" not in name]
    found = folder.find("model.json")
    blobs = [found] if found else [folder.file(name) for name in names[:_MAX_CANDIDATES]]
    models = [blob for blob in blobs if _TFJS_KEY.search(blob.head(sniff.HEAD_BYTES))]
    return read_file(models[0], folder, _MAX_ARCHIVE_DEPTH) if len(models) == 1 else None


def _with_task(backbone: Contents, folder: Folder) -> Contents:
    """A preset of KerasHub keeps a task, such as a classifier, apart from its backbone."""
    is_hub = text_of(backbone.config, "module").startswith(("keras_hub.", "keras_nlp."))
    config = folder.find("task.json") if is_hub else None
    if config is None:
        return backbone
    from kcc.compiler.keras.containers.presets import joined

    task = architecture(_json_in(config), config.label, "KerasHub preset")
    task = replace(task, files=config.local_files)
    if stored := folder.find("task.weights.h5"):
        head = read_file(stored, folder, _MAX_ARCHIVE_DEPTH)
        task = replace(task, weights=head.weights, files=task.files + head.files)
    return joined(task, backbone, folder.label)


def _json_in(blob: Blob) -> Any:
    sniff.refuse_stand_in(blob)
    return parse_json(blob.read_config(), blob.label)


def _read_archive(blob: Blob, depth: int) -> Contents:
    from kcc.compiler.keras.containers.archive import Archive
    from kcc.compiler.saved.layout import VERSION_MEMBER

    if depth >= _MAX_ARCHIVE_DEPTH:
        raise bad_file(blob.label, "an archive within archives; unzip it first")
    archive = Archive(blob)
    if VERSION_MEMBER in archive.names():
        return Contents("saved graph", saved_graph=archive)
    contents = read_folder(archive, ".keras") or _read_only_member(archive, depth)
    return replace(contents, checksums=(archive.check_sums, *contents.checksums))


def _read_only_member(archive: Folder, depth: int) -> Contents:
    names = archive.names()
    if "data.pkl" in names:
        raise bad_file(archive.label, sniff.PYTORCH)
    if len(names) == 1:
        return read_file(archive.file(names[0]), archive, depth + 1)
    raise bad_file(
        archive.label,
        "a zip archive, but not Keras's: it has no config.json; "
        "if there is a model in it, unzip it and give that file",
    )


def _read_sharded(weight_map: Any, label: str, folder: Folder) -> Contents:
    if not isinstance(weight_map, dict):
        raise damaged(label, "'weight_map' is not a mapping")
    names = [
        name
        for entry in weight_map.values()
        for name in (entry if isinstance(entry, list) else [entry])
    ]
    if not all(isinstance(name, str) for name in names):
        raise damaged(label, "'weight_map' holds something other than file names")
    shards = [folder.shard(name, label) for name in dict.fromkeys(names)]
    for shard in shards:
        if sniff.kind_of(shard) is not Kind.HDF5:
            raise damaged(shard.label, "a shard of weights must be HDF5")
    files = tuple(path for shard in shards for path in shard.local_files)
    return Contents("sharded weights", weights=read_shards(shards), files=files)
