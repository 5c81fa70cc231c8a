"""Works out which Keras wrote a file, and what that Keras left unrecorded."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from kcc.compiler.errors import UsageError
from kcc.compiler.keras.model import dicts_in, is_keras_module
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import Dialect, ListedWeights, StoredModel

Version = tuple[int, ...]

NEWEST = (3, 16)
TFJS = "tensorflow.js"
"""The backend of a model that TensorFlow.js wrote, with a version such as "tfjs-layers 4.2"."""
_LAST_OF_KERAS_1 = (1, 2, 2)
_KERAS_1_KEYS = ("nb_filter", "border_mode", "input_dtype", "inner_init", "W_regularizer")
_HAVE_A_DEFAULT_MODE = ("Dropout", "SpatialDropout", "Gaussian", "Random")


def detect_dialect(stored: StoredModel, options: LoadOptions) -> Dialect:
    if stored.keras_version.startswith("tfjs"):
        return Dialect((2, 15), TFJS, True)  # `dialects.tfjs` has the differences
    version = version_numbers(stored.keras_version) or _guess_versions(stored)[1]
    backend = options.keras_backend or stored.backend or _guess_backend(stored, version)
    in_tensorflow = stored.keras_version.endswith("-tf") or (2, 4) <= version < (3,)
    return Dialect(version, backend, in_tensorflow)


def weights_dialect(stored: StoredModel, options: LoadOptions, model: Dialect) -> Dialect:
    """A file of weights may come from another release or backend than the architecture."""
    version = version_numbers(stored.weights_keras_version)
    if not version and stored.weights_source and isinstance(stored.weights, ListedWeights):
        version = min(model.version, _LAST_OF_KERAS_1)  # all later ones record their version
    return model._replace(
        version=version or model.version,
        backend=options.keras_backend or stored.weights_backend or model.backend,
    )


def with_given_version(stored: StoredModel, given: str | None) -> StoredModel:
    """The model as if its file recorded the version that the user gives."""
    if given is None or stored.config is None:  # a traced graph means the same in every release
        return stored
    recorded = version_numbers(stored.keras_version)
    major = (recorded or _guess_versions(stored)[-1])[0]
    wanted = version_numbers(given)[0]
    if wanted != major and (recorded or 3 in (major, wanted)):
        raise UsageError(
            f"{stored.source}: Keras {major} wrote it, so --keras-version cannot be {given}"
        )
    return replace(stored, keras_version=given)


def other_possible_dialects(stored: StoredModel, dialect: Dialect) -> list[Dialect]:
    """If the version is a guess: the first and last releases that could have written the file."""
    if version_numbers(stored.keras_version) or dialect.backend == TFJS:
        return []
    first, _, last = _guess_versions(stored)
    return [
        dialect._replace(version=version, in_tensorflow=(2, 4) <= version < (3,))
        for version in (first, last)
        if version != dialect.version
    ]


def recorded_orderings(config: Any) -> set[str]:
    """The `dim_ordering`s that the layers of a Keras 1 model record."""
    return {str(item["dim_ordering"]) for item in dicts_in(config) if "dim_ordering" in item}


def version_numbers(version: str) -> tuple[int, ...]:
    match = re.match(r"\d{1,4}(\.\d{1,4}){0,2}", version, re.ASCII)
    return tuple(map(int, match[0].split("."))) if match else ()


def _guess_versions(stored: StoredModel) -> tuple[Version, Version, Version]:
    """The first release that fits, the likeliest, and the last.

    Keras 3 writes no version into JSON, and neither does `get_config` in any release.
    """
    items = list(dicts_in(stored.config))
    if any(key in item for item in items for key in _KERAS_1_KEYS):
        return (1, 0), _LAST_OF_KERAS_1, _LAST_OF_KERAS_1
    if any("batch_shape" in item or "keras_history" in item for item in items):
        return _guess_keras_3(items)
    if any("batch_input_shape" in item for item in items) or not any("module" in i for i in items):
        return (2, 0), version_numbers(stored.weights_keras_version) or (2, 15), (2, 15)
    return (3, 0), NEWEST, NEWEST


def _guess_keras_3(items: list[dict[str, Any]]) -> tuple[Version, Version, Version]:
    """The releases that write these keys."""
    if any("optional" in item for item in items):
        return _guess_since_3_13(items)
    if any("ragged" in item for item in items):
        return (3, 9), (3, 12), (3, 12)
    if any(str(item.get("class_name")).endswith("DTypePolicy") for item in items):
        return (3, 4), (3, 8), (3, 8)
    has_layers = any("trainable" in item and "dtype" in item for item in items)
    return (3, 0), (3, 3), (3, 3) if has_layers else (3, 8)  # ops have no policy to show


def _guess_since_3_13(items: list[dict[str, Any]]) -> tuple[Version, Version, Version]:
    """Before 3.16, a call saves its `training` argument even if that is only the default."""
    glorots = [item.get("config") for item in items if item.get("class_name") == "GlorotUniform"]
    if glorots and not any("input_axes" in settings for settings in dicts_in(glorots)):
        return (3, 13), (3, 14), (3, 14)
    calls = [
        node["kwargs"]
        for item in items
        if str(item.get("class_name")).startswith(_HAVE_A_DEFAULT_MODE)
        and is_keras_module(item.get("module"))
        for node in dicts_in(item.get("inbound_nodes"))
        if isinstance(node.get("kwargs"), dict)
    ]
    if any("training" not in keywords for keywords in calls):
        return NEWEST, NEWEST, NEWEST
    return (3, 13), (3, 15) if calls else NEWEST, NEWEST


def _guess_backend(stored: StoredModel, version: tuple[int, ...]) -> str:
    """Under TensorFlow, and only there, the names of Keras 1's weights end in ":0"."""
    if version < (2,) and isinstance(stored.weights, ListedWeights):
        names = [weight.name for _, weights in stored.weights.layers for weight in weights]
        if names and not any(name.endswith(":0") for name in names):
            return "theano"
    return "tensorflow"
