"""Makes layers from the configs in a file, as `keras.saving.deserialize_keras_object` does."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from kcc.compiler.keras.dialects.values import decode_argument
from kcc.compiler.keras.lowering.precision import WHOLE_TYPES, dtype_in
from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.source.script.unknown import Unknown, require_known
from kcc.compiler.keras.source.standins.builtin import stored_builtin
from kcc.compiler.keras.source.standins.functions import get_activation
from kcc.compiler.keras.source.standins.layer import Layer, StoredGraph, is_users, overrides
from kcc.compiler.keras.source.standins.libraries import library_class
from kcc.compiler.keras.source.standins.session import current, object_of, refuse
from kcc.compiler.keras.source.standins.signatures import is_layer_class

_BOOKKEEPING = ("name", "trainable", "dtype", "batch_input_shape")
_GRAPHS = ("Sequential", "Functional", "Model")


def register(package: str = "Custom", name: str | None = None) -> Callable[[Any], Any]:
    """`register_keras_serializable`."""

    def decorate(target: Any) -> Any:
        current().custom_objects[f"{package}>{name or target.__name__}"] = target
        return target

    return decorate


def users_class(entry: dict[str, Any]) -> Any:
    """The class of this entry, from a source or else from a library that kcc knows.

    It is an `Unknown` if a source fails to define it.
    """
    if is_keras_module(entry.get("module")):
        return library_class(entry)
    names = (entry.get("registered_name"), entry.get("class_name"))
    found = current().find(*(name for name in names if isinstance(name, str)))
    found = getattr(found, "__unknown_base__", found)
    is_class = isinstance(found, type) and issubclass(found, Layer) and is_users(found)
    return found if is_class or isinstance(found, Unknown) else library_class(entry)


def instantiate(cls: Any, entry: dict[str, Any]) -> Layer:
    """A layer of the user's class, from its entry in a file."""
    require_known(cls, f"the class {entry['class_name']!r}")
    saved, shared = entry["config"], current().shared
    key = (entry.get("shared_object_id"), str(saved.get("name")))
    if isinstance(key[0], int) and key in shared:
        known: Layer = shared[key]
        return known
    example = cls.__new__(cls)
    restores_itself = overrides(example, "from_config")
    config = decode_argument(
        saved, lambda x: _nested(x, restores_itself) if x is not saved else None
    )
    if isinstance(saved.get("dtype"), dict):
        config["dtype"] = name if (name := dtype_in(saved)) in WHOLE_TYPES else "float32"
    # Many a constructor takes no **kwargs, and Keras then cannot load what it has saved.
    parameters = inspect.signature(cls.__init__).parameters
    if not restores_itself and all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
        config = {k: v for k, v in config.items() if k in parameters or k not in _BOOKKEEPING}
    layer: Layer = cls.from_config(config)
    if isinstance(saved.get("name"), str):
        layer.name = saved["name"]
    if not saved.get("trainable", True):
        layer.trainable = False
    if shape := saved.get("batch_input_shape"):
        layer._kcc.settings["batch_input_shape"] = shape
    shared[key] = layer
    return layer


def deserialize(entry: Any, custom_objects: Any = None, **ignored: Any) -> Any:
    if not isinstance(entry, dict) or "class_name" not in entry:
        return entry
    if (made := object_of(entry)) is not None:
        return made
    name = str(entry["class_name"])
    if name == "function":
        return get_activation(entry)
    if not isinstance(entry.get("config"), dict):
        refuse(f"kcc cannot restore the {name!r} in its config")
    if (cls := users_class(entry)) is not None:
        return instantiate(cls, entry)
    if name in _GRAPHS:
        return StoredGraph(entry)
    return stored_builtin(entry) if is_layer_class(name) else Unknown(f"the class {name}")


def serialize(target: Any) -> Any:
    return target.entry() if isinstance(target, Layer) else target


def _nested(value: Any, as_config: bool) -> Any:
    """An object inside a config. It stays a config for a class that restores it by itself."""
    if not isinstance(value, dict) or "config" not in value:
        return None
    if str(value.get("class_name", "__")).startswith("__"):
        return None
    return copy.deepcopy(value) if as_config else deserialize(value)
