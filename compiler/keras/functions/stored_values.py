"""Reads the values that a config holds for a function: its defaults, closure and keywords."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler.errors import MissingCodeError, UnknownNameError
from kcc.compiler.keras.dialects.values import decode_argument
from kcc.compiler.keras.functions.values import Name


def restored(x: Any) -> Any:
    return decode_argument(x, _special)


def _special(x: Any) -> Any:
    if isinstance(x, dict) and x.get("type") == "ndarray":
        return np.array(x["value"], np.float32 if np.asarray(x["value"]).dtype.kind == "f" else int)
    if isinstance(x, dict) and x.get("class_name") == "function":
        return named_function(x.get("module"), x.get("config"))
    return None


def named_function(module: Any, name: Any) -> Name:
    """A function saved by name, which kcc knows only if it is one of Keras's own."""
    if name == "preprocess_input" and ".applications." not in str(module):
        raise UnknownNameError(
            "the file does not say whose 'preprocess_input' it is (give --source a file with its "
            "import, such as `from keras.applications.resnet50 import preprocess_input`)"
        )
    if not isinstance(module, str) or not module.startswith("keras.") or not isinstance(name, str):
        raise MissingCodeError(
            f"the function {str(name)[:80]!r} was saved by name, and its code is not in the file"
        )
    return Name(f"{module}.{name}")
