"""Decodes the Python objects that Keras writes into JSON: tuples, arrays, slices and tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kcc.compiler import limits
from kcc.compiler.ir.types import MODEL_DTYPES
from kcc.compiler.keras.model import ConfigError, brief, expect_kind

_SLICE_KEYS = ("start", "stop", "step")
_ARRAYS = ("__numpy__", "__tensor__")


def plain_setting(value: Any) -> Any:
    """A config value with its tuples and arrays as lists. A layer inside it is left as it is."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= limits.MAX_SIZE:
        return int(value)  # some JSON tools write every number with a point
    if isinstance(value, list | tuple):
        return [plain_setting(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config")
    if kind == "__tuple__":
        return plain_setting(_items(value))
    if kind in _ARRAYS and isinstance(config, dict):
        return config.get("value")
    if kind == "TensorShape" and "items" in value:
        return value["items"]
    return value["value"] if value.get("type") == "ndarray" and "value" in value else value


def decode_argument(value: Any, as_tensor: Callable[[Any], Any]) -> Any:
    """An argument of a call. `as_tensor` gives what a list or dict refers to, or None."""
    if not isinstance(value, list | tuple | dict):
        return value
    if (tensor := as_tensor(value)) is not None:
        return tensor
    if not isinstance(value, dict):
        return [decode_argument(item, as_tensor) for item in value]
    kind, config = value.get("class_name"), value.get("config")
    if kind == "__tuple__":
        return tuple(decode_argument(item, as_tensor) for item in _items(value))
    if kind == "__ellipsis__":
        return ...
    if kind == "TensorShape" and "items" in value:
        return decode_argument(value["items"], as_tensor)
    if kind in _ARRAYS:
        return _array(expect_kind(config, dict, "an array"))
    if kind == "__slice__" or value.keys() == set(_SLICE_KEYS):
        bounds = expect_kind(config, dict, "a slice") if kind else value
        return slice(*(decode_argument(bounds.get(key), as_tensor) for key in _SLICE_KEYS))
    return {key: decode_argument(item, as_tensor) for key, item in value.items()}


def as_array(value: Any) -> Any:
    """Numbers in nested lists as the tensor that they were saved from; anything else as it is."""
    try:
        array = np.array(value)
    except ValueError:
        return value
    if array.dtype.kind not in "fiub" or not array.size:
        return value
    if array.dtype.kind in "fb":
        return array.astype("float32" if array.dtype.kind == "f" else bool)
    return array.astype("int32" if (array.astype("int32") == array).all() else "int64")


def _items(encoded: dict[str, Any]) -> list[Any]:
    items = encoded.get("items", encoded.get("config"))
    if isinstance(items, dict):
        items = items.get("value")
    return list(expect_kind(items, list, "a tuple's items"))


def _array(config: dict[str, Any]) -> Any:
    name = str(config.get("dtype"))
    if not name.startswith(("float", "bfloat", "int", "uint", "bool")):
        return config.get("value")
    try:
        array = np.array(config.get("value"), "float32" if "float" in name else name)
    except (TypeError, ValueError, OverflowError):
        raise ConfigError(f"{brief(config)} is not an array") from None
    return array if array.dtype.name in MODEL_DTYPES else as_array(array.tolist())
