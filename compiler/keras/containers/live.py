"""A Keras model in memory, of any generation. Keras itself is not imported."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.contents import Contents, architecture
from kcc.compiler.keras.containers.libraries import definition_of
from kcc.compiler.keras.containers.tensors import non_numeric_weight
from kcc.compiler.keras.containers.text import parse_json
from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.stored import NamedWeights

_KERAS_ACTIVATIONS = re.compile(r"(tf_)?keras\.src\.activations\b")


def read_live_model(model: Any) -> tuple[str, Contents]:
    """A name for messages, and a copy of the model that further training leaves alone."""
    label = _label(model)
    try:
        text = model.to_json()
    except Exception as error:  # from the get_config of any of the user's classes
        raise UnsupportedError(
            printable(f"{label}: Keras cannot describe this {type(model).__name__}: {error}"),
            hint="Build it as a Sequential or functional model whose layers have get_config().",
        ) from error
    _, contents = live_contents(model, parse_json(text, label))
    weights = NamedWeights(dict(_layers_of(model, contents.config, ())))
    return label, replace(contents, weights=weights)


def live_contents(model: Any, description: Any) -> tuple[str, Contents]:
    """All but its weights."""
    contents = architecture(description, _label(model), "live model")
    return _label(model), replace(
        contents,
        keras_version=contents.keras_version or _keras_version(model),
        compile_config=contents.compile_config or _compile_config(model),
    )


def has_own_code(model: Any) -> bool:
    """Whether it is a live model, of Keras 3 or tf-keras, whose config would leave code out."""
    if not keras_module(model, "saving.serialization_lib") or not hasattr(model, "to_json"):
        return False
    return any(
        keras_base(type(layer)) is not type(layer)
        or type(layer).__name__ == "Lambda"
        or replaced_methods(layer)
        or own_activations(layer)
        for layer in _outside_libraries(list(model._flatten_layers()))
    )


def _outside_libraries(layers: Sequence[Any]) -> list[Any]:
    """Without the layers that kcc has definitions of, and their parts."""
    defined = {
        id(part)
        for layer in layers
        if definition_of({"class_name": type(layer).__name__, "module": type(layer).__module__})
        for part in layer._flatten_layers()
    }
    return [layer for layer in layers if id(layer) not in defined or replaced_methods(layer)]


def own_activations(layer: Any) -> dict[str, Any]:
    """Those that are not of `keras.activations`, whatever they are called, by their config key."""
    found = {key: getattr(layer, key, None) for key in ("activation", "recurrent_activation")}
    return {
        key: function
        for key, function in found.items()
        if callable(function)
        and not _KERAS_ACTIVATIONS.match(getattr(function, "__module__", None) or "")
    }


def replaced_methods(layer: Any) -> list[str]:
    """Those that the user has set on the object itself."""
    found = {name: vars(layer)[name] for name in ("call", "compute_mask") if name in vars(layer)}
    return [name for name, x in found.items() if not is_keras_module(getattr(x, "__module__", ""))]


def keras_base(cls: type) -> type | None:
    """The nearest class of Keras's own."""
    return next((base for base in cls.__mro__ if is_keras_module(base.__module__)), None)


def keras_module(layer: Any, name: str) -> Any:
    """One of the private modules of the Keras that made this layer, if it has that module."""
    package = keras_package(layer)
    return package and sys.modules.get(f"{package.__name__}.src.{name}")


def keras_package(layer: Any) -> Any:
    base = keras_base(type(layer))
    return base and sys.modules.get(base.__module__.partition(".")[0])


def _label(model: Any) -> str:
    return f"<Keras model {getattr(model, 'name', '')!r}>"


def _keras_version(model: Any) -> str:
    """Keras 3 leaves it out of the JSON."""
    package = keras_package(model)
    is_keras = getattr(package, "__name__", "keras") != "tensorflow"
    return getattr(package, "__version__", "") if is_keras else ""


def _compile_config(model: Any) -> Any:
    try:
        return json.loads(json.dumps(model.get_compile_config(), default=float)) or None
    except Exception:  # absent before 2.12; and a custom loss must not block a compile
        return None


def _entries(description: Any) -> list[Any] | None:
    """The layers of a Sequential or functional model; None for anything else."""
    config = description.get("config")
    entries = config.get("layers") if isinstance(config, dict) else config
    if isinstance(entries, list) and all(isinstance(e, dict) and "config" in e for e in entries):
        return entries
    return None


def _layers_of(
    model: Any, description: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[Weight]]]:
    entries = {
        entry["config"].get("name"): entry
        for entry in _entries(description) or ()
        if isinstance(entry["config"], dict)
    }
    for layer in model.layers:
        key, entry = (*path, layer.name), entries.get(layer.name, {})
        if hasattr(layer, "layers") and _entries(entry) is not None:
            yield from _layers_of(layer, entry, key)
        elif layer.weights:
            yield key, weights_of(layer)


def weights_of(layer: Any, apart_from: Sequence[Any] = ()) -> list[Weight]:
    """The trainable ones first, and without those of the sub-layers `apart_from`."""
    if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
        store: dict[str, Any] = {}
        layer.save_own_variables(store)  # merges LoRA into the kernel, as a file has it
        if store:
            return [copy_of(value, f"{layer.name}/{key}") for key, value in store.items()]
    values = dict(zip(map(id, layer.weights), layer.get_weights(), strict=True))
    others = {id(variable) for inner in apart_from for variable in inner.weights}
    return [
        copy_of(values[id(variable)], getattr(variable, "path", None) or variable.name)
        for variable in (*layer.trainable_weights, *layer.non_trainable_weights)
        if id(variable) not in others
    ]


def copy_of(value: Any, name: str) -> Weight:
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind in "OSU":
        return non_numeric_weight("the live model", name, array.shape)
    return Weight.of(array, None if array.dtype.kind in "iub" else np.float32, name)
