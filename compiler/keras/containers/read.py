"""Finds a model's architecture and weights, by content and never by extension."""

from __future__ import annotations

import os
import re

from kcc.compiler.errors import KccError, UsageError
from kcc.compiler.keras.containers import sniff
from kcc.compiler.keras.containers.blob import Blob, bad_file
from kcc.compiler.keras.containers.contents import Contents, architecture
from kcc.compiler.keras.containers.folders import LocalFolder
from kcc.compiler.keras.containers.formats import read_file, read_folder
from kcc.compiler.keras.containers.text import decode, parse_json
from kcc.compiler.keras.stored import StoredModel

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_JSON_TEXT = re.compile(r'\ufeff?\s*(\{\s*"|"\{)')
_CHECKPOINT_SUFFIX = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_WITH_WEIGHTS = ("saved_model.pb", "model.weights.h5", "model.weights.json")
_MAX_NEIGHBOURS = 500


def read_model(
    source: str | os.PathLike[str] | object, weights: str | os.PathLike[str] | None = None
) -> StoredModel:
    """Reads a path, a URL, an architecture as a JSON string, or a live Keras model.

    `weights` takes the place of any that `source` holds. No weight's data is read yet.
    """
    return stored_model(*read_source(source), weights)


def stored_model(
    label: str,
    model: Contents,
    weights: str | os.PathLike[str] | None = None,
    needs_config: bool = True,
) -> StoredModel:
    """The second half of `read_model`, for what `read_source` has found."""
    if model.config is None and needs_config and model.traced and weights is not None:
        raise UsageError(
            f"{label}: it has no Keras config by which to place other weights; leave out "
            "--weights, or load them in Keras and export the model again"
        )
    if model.config is None and needs_config and not model.traced:
        raise bad_file(label, _weights_alone(label))
    weights_label, stored = "", model
    if weights is not None:
        weights_label, stored = _read_weights(os.fsdecode(weights))
        if stored.saved_graph:
            raise bad_file(
                weights_label, "a saved graph, not Keras's weights; give it as the model"
            )
        if stored.weights is None:
            raise bad_file(
                weights_label,
                "it holds an architecture and no weights; "
                "give --weights the file that save_weights() or save() wrote",
            )
    return StoredModel(
        source=label,
        container=model.container + ("" if weights is None else " + weights"),
        config=model.config,
        weights=stored.weights,
        weights_source=weights_label,
        keras_version=model.keras_version,
        backend=model.backend or stored.backend,
        compile_config=model.compile_config,
        files=tuple(dict.fromkeys(model.files + stored.files)),
        weights_keras_version=stored.keras_version,
        weights_backend=stored.backend,
        checksums=tuple(dict.fromkeys(model.checksums + stored.checksums)),
        traced=model.traced if weights is None else None,
    )


def read_source(source: object) -> tuple[str, Contents]:
    """The name of the source for messages, and what it holds."""
    if isinstance(source, str) and _JSON_TEXT.match(source) and not os.path.exists(source):
        label = "<JSON string>"
        return label, architecture(parse_json(source.lstrip("\ufeff"), label), label, "JSON")
    if isinstance(source, str | os.PathLike):
        return _read_location(os.fsdecode(source))
    if hasattr(source, "to_json") and hasattr(source, "layers"):
        from kcc.compiler.keras.containers.live import read_live_model

        return read_live_model(source)
    raise UsageError(
        f"a model is a path, a URL, a JSON string or a Keras model, not {type(source).__name__}"
    )


def _read_weights(location: str) -> tuple[str, Contents]:
    """Beside its checkpoints, a training run may keep a config.json of any kind."""
    names = set(LocalFolder(location).names())
    is_run = {"checkpoint", "config.json"} <= names and names.isdisjoint(_WITH_WEIGHTS)
    if is_run and (latest := _latest_checkpoint(location)):
        return location, _read_location(latest)[1]
    return _read_location(location)


def _read_location(location: str) -> tuple[str, Contents]:
    if location.startswith("file://"):
        from urllib.request import url2pathname

        location = url2pathname(location.removeprefix("file://").removeprefix("localhost"))
    if _URL.match(location):
        from kcc.compiler.keras.containers.remote import read_remote

        return read_remote(location)
    if index := _checkpoint_index(location):
        from kcc.compiler.keras.containers.checkpoint import read_checkpoint

        return location, read_checkpoint(index)
    if not os.path.isdir(location):
        beside = LocalFolder(os.path.dirname(location))
        return location, read_file(Blob.of_file(location, location), beside)
    if contents := read_folder(LocalFolder(location)):
        return location, contents
    if latest := _latest_checkpoint(location):
        return location, _read_location(latest)[1]
    raise bad_file(
        location,
        "a folder with neither config.json nor saved_model.pb, so not a Keras model; "
        + (_saved_model_inside(location) or "give the path of the model's file"),
    )


def _saved_model_inside(folder: str) -> str | None:
    """TensorFlow Serving keeps each version of a model in a numbered folder."""
    import glob

    found = glob.glob(os.path.join(glob.escape(folder), "*", "saved_model.pb"))
    latest = max(found, key=lambda path: (len(path), path), default=None)
    return latest and f"give a SavedModel in it, such as {os.path.dirname(latest)}"


def _checkpoint_index(location: str) -> str | None:
    """A TensorFlow checkpoint is several files. Any of them names it, and so does their prefix."""
    prefix = _CHECKPOINT_SUFFIX.sub("", location)
    if (prefix == location and os.path.exists(location)) or not os.path.isfile(f"{prefix}.index"):
        return None
    index = Blob.of_file(f"{prefix}.index", f"{prefix}.index")
    return index.label if sniff.is_checkpoint_index(index) else None


def _latest_checkpoint(folder: str) -> str | None:
    """A file named "checkpoint" says which is the latest, often by a path on another machine."""
    state = LocalFolder(folder).find("checkpoint")
    text = decode(state.head(sniff.HEAD_BYTES), "replace") if state else ""
    named = re.match(r'model_checkpoint_path: "(?:.*[/\\])?([^"/\\\0\n]+)"', text)
    return _checkpoint_index(os.path.join(folder, f"{named[1]}.index")) if named else None


def _weights_alone(location: str) -> str:
    import shlex

    found = [] if _URL.match(location) else _architectures_beside(location)
    example = shlex.join(["kcc", found[0] if found else "model.json", "--weights", location])
    problem = "it holds weights but no architecture"
    if not found:
        way_out = f"; write that with model.to_json(), and run: {example}"
    else:
        way_out = f". Beside it, {' or '.join(found[:3])} may be the one; run: {example}"
    return f"{problem}{way_out} (or name the Python that builds the model with --source FILE)"


def _architectures_beside(path: str) -> list[str]:
    """The architecture files in the folder of the weights, with similar names first."""
    parent, own_name = os.path.split(path)
    folder = LocalFolder(parent)
    stem = own_name.partition(".")[0]
    names = sorted(folder.names(), key=lambda name: not stem.startswith(name.partition(".")[0]))
    return [
        os.path.join(parent, name)
        for name in names[:_MAX_NEIGHBOURS]
        if _starts_like_architecture(folder, name)
    ]


def _starts_like_architecture(folder: LocalFolder, name: str) -> bool:
    try:
        text = decode(folder.file(name).head(sniff.HEAD_BYTES), "replace")
    except KccError:
        return False
    return sniff.kind_of_text(text) is not None and "class_name" in text and "config" in text
