"""Finds the stand-in for a module, class or function of the real Keras, TensorFlow or einops."""

from __future__ import annotations

import inspect
import re
from types import ModuleType
from typing import Any

from kcc.compiler.keras.functions import table
from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.source.script.unknown import Unknown
from kcc.compiler.keras.source.standins import modules

# The real modules are generated, and know themselves by the folders that they were written to.
_GENERATED = re.compile(r"\.(_tf_keras\.keras|_?api(\._?v[12])?(\.keras)?|_legacy)(?=\.|$)")
_EXPORTS = (
    ("_api_export_path", ""),
    ("_keras_api_names", ""),
    ("_tf_api_names", "tensorflow."),
    ("_tf_api_names_v1", "tensorflow.compat.v1."),
)


def has_stand_in(module: Any) -> bool:
    """Whether a module's code cannot be followed, since it needs the real TensorFlow's tensors."""
    return is_keras_module(module) or _is_einops(module)


def _is_einops(module: Any) -> bool:
    return str(module).partition(".")[0] == "einops"


def stand_in_of(thing: Any) -> Any:
    if isinstance(thing, ModuleType):
        return modules.stand_in_for(_GENERATED.sub("", thing.__name__))
    if _is_einops(getattr(thing, "__module__", "")):
        return getattr(modules.stand_in_for("einops"), getattr(thing, "__name__", "object"))
    table.load()
    paths = [_short(path) for path in _exported_as(thing)]
    if not paths:
        return Unknown(f"{getattr(thing, '__name__', 'an object')}, a private part of Keras")
    known = (path for path in paths if table.canonical(path)[0] in table.FUNCTIONS)
    return modules.resolve(next(known, paths[0]))


def _exported_as(thing: Any) -> list[str]:
    paths: list[str] = []
    for attribute, prefix in _EXPORTS:
        names = vars(thing).get(attribute) or vars(inspect.unwrap(thing)).get(attribute, ())
        paths += [prefix + name for name in ([names] if isinstance(names, str) else names)]
    return paths


def _short(path: str) -> str:
    return re.sub(r"^tensorflow\.", "tf.", _GENERATED.sub("", path))
