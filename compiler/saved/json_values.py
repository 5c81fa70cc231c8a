"""Turns dataclasses into JSON values and back. Only annotations decide which class is made."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Mapping
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, Literal

import numpy as np


class MisfitError(ValueError):
    """A JSON value is not what its annotation says."""


def to_json(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if fields := _field_types(value.__class__):
        return {name: to_json(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_json(hint: Any, value: Any, where: str) -> Any:
    """`value` as an instance of `hint`. `where` names it in a `MisfitError`."""
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Any or (kind is Literal and value in arguments):
        return value
    if kind in (UnionType, typing.Union):
        faults = []
        for choice in arguments:
            try:
                return from_json(choice, value, where)
            except MisfitError as fault:
                faults.append(fault)
        raise faults[0]
    if kind is tuple and isinstance(value, list):
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(hints) == len(value):
            return tuple(from_json(hints[i], x, f"{where}[{i}]") for i, x in enumerate(value))
    elif kind in (dict, Mapping) and isinstance(value, dict):
        return {key: from_json(arguments[1], x, f"{where}[{key!r}]") for key, x in value.items()}
    elif isinstance(value, dict) and (fields := _field_types(kind)):
        return _instance(kind, fields, value, where)
    elif isinstance(kind, type) and issubclass(kind, Enum):
        if value in [member.value for member in kind]:
            return kind(value)
    elif type(value) is kind or (kind is float and type(value) is int):
        return value
    raise MisfitError(f"{where} cannot be {value!r:.40}")


def _instance(kind: type, fields: dict[str, Any], given: dict[str, Any], where: str) -> Any:
    if unknown := sorted(given.keys() - fields.keys()):
        raise MisfitError(f"{where} has no field {unknown[0]!r}")
    values = {key: from_json(fields[key], x, f"{where}.{key}") for key, x in given.items()}
    try:
        return kind(**values)
    except TypeError:
        missing = ", ".join(key for key in fields if key not in given)
        raise MisfitError(f"{where} lacks {missing}") from None


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    """Those of a dataclass or a named tuple, and none for anything else."""
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    return typing.get_type_hints(kind) if is_record else {}
