"""Has the real Keras describe its own layers and graphs, as `to_json` would."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from kcc.compiler.keras.containers.live import keras_base, keras_module

Entry = dict[str, Any]


def base_named(layer: Any, name: str) -> Any:
    """The class of Keras with this name, if the layer is one."""
    found = (cls for cls in type(layer).__mro__ if cls.__name__ == name)
    return next((cls for cls in found if keras_base(cls) is cls), None)


def as_json(layer: Any, value: Any) -> Any:
    """A config, or a layer with its config, as the Keras of `layer` saves it."""
    if legacy := keras_module(layer, "saving.legacy.saved_model.json_utils"):
        is_plain = isinstance(value, dict)
        value = value if is_plain else _serializer(layer).serialize_keras_object(value)
        return json.loads(json.dumps(value, default=legacy.get_json_type))
    return json.loads(json.dumps(_serializer(layer).serialize_keras_object(value)))


def builtin_entry(layer: Any) -> Entry:
    """For a subclass of a built-in layer, that of the built-in layer alone."""
    base: Any = keras_base(type(layer))
    if base is type(layer):
        return dict(as_json(layer, layer))
    return {"class_name": base.__name__, "config": as_json(layer, base.get_config(layer))}


def graph_entry(model: Any, entry_of: Callable[[Any], Entry]) -> Entry:
    """A Sequential or functional model, whose layers need no `get_config`."""
    config: Entry = {"name": model.name, "trainable": model.trainable}
    if sequential := base_named(model, "Sequential"):
        config["layers"] = [entry_of(layer) for layer in super(sequential, model).layers]
        return {"class_name": "Sequential", "config": config, "build_config": build_config(model)}
    layers: list[Any] = []

    def placeholder(layer: Any) -> Entry:
        layers.append(layer)
        return {}

    config |= as_json(model, _graph_config(model, placeholder))
    pairs = zip(layers, config["layers"], strict=True)
    config["layers"] = [entry_of(layer) | calls for layer, calls in pairs]
    return {"class_name": "Functional", "config": config}


def build_config(layer: Any) -> Any:
    """The shapes of its first call, if Keras has kept them."""
    return as_json(layer, base_named(layer, "Layer").get_build_config(layer) or {})


def _graph_config(model: Any, describe: Callable[[Any], Entry]) -> Any:
    functional = base_named(model, "Functional")
    module = sys.modules[functional.__module__]
    if hasattr(module, "get_network_config"):
        return module.get_network_config(model, describe)
    # Keras 3 has no such parameter, so a copy of its method gets globals of its own.
    serializer = SimpleNamespace(serialize_keras_object=describe)
    changed = {"serialization_lib": serializer, "functional_like_constructor": lambda cls: True}
    method = functional.get_config
    return FunctionType(method.__code__, vars(module) | changed, closure=method.__closure__)(model)


def _serializer(layer: Any) -> Any:
    return keras_module(layer, "saving.serialization_lib")
