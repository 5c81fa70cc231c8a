"""YAML as Keras wrote it. Its Python tags are read as data; nothing they name is imported."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np
import yaml

from kcc.compiler import limits
from kcc.compiler.keras.containers.blob import (
    bad_file,
    damage_reported,
    damaged,
    expect_config_size,
)
from kcc.compiler.keras.containers.text import decode, parse_json, too_deep

_TAG = "tag:yaml.org,2002:"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMPY_NUMBER = re.compile(r"[biuf][1248]")
_MAX_INTEGER_DIGITS = 100


def parse_yaml(data: bytes, label: str) -> Any:
    """Plain JSON values, with every alias written out."""
    expect_config_size(label, len(data), limits.MAX_YAML_BYTES)
    with damage_reported(label):
        text = decode(data)
        try:
            _check_expansion(text, label)
            value = yaml.load(text, _Loader)
        except _UnknownTag as tag:
            raise bad_file(
                label,
                f"the YAML asks for the Python object {str(tag)[:200]!r}, and kcc runs no code "
                "from a model; write the architecture with model.to_json()",
            ) from None
        except yaml.MarkedYAMLError as error:
            line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise damaged(
                label, f"neither JSON nor YAML{line}: {error.problem}", is_text=True
            ) from None
        as_json = json.dumps(value, default=_bytes_as_text)
    return parse_json(as_json, label)


def _check_expansion(text: str, label: str) -> None:
    """Measures the document as if its aliases were written out, before anything is built."""
    size = 0
    anchored: dict[str, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _SafeLoader):
        anchor, start = None, size
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
        elif isinstance(event, yaml.ScalarEvent):
            anchor = event.anchor
            size += 1 + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise bad_file(label, f"the YAML alias {event.anchor!r} is a cycle, or undefined")
            size += anchored[event.anchor]
        if anchor:
            anchored[anchor] = size - start
        if len(unfinished) > limits.MAX_NESTING:
            raise too_deep(label)
        if size > limits.MAX_YAML_BYTES:
            raise bad_file(
                label, f"its YAML aliases expand past the limit of {limits.MAX_YAML_BYTES:,} bytes"
            )


def _bytes_as_text(value: Any) -> str:
    """Python 2's strings, such as a Lambda's code, are `!!binary` unless they are valid UTF-8."""
    if not isinstance(value, bytes):
        raise TypeError(f"a {type(value).__name__} has no place in an architecture")
    return value.decode("latin-1")


class _UnknownTag(Exception):
    pass


class _Loader(_SafeLoader):  # type: ignore[misc]
    pass


def _integer(loader: Any, node: Any) -> Any:
    if len(node.value) > _MAX_INTEGER_DIGITS:  # base 60, which YAML has, takes quadratic time
        raise ValueError("an integer is too long")
    return loader.construct_yaml_int(node)


def _python_value(loader: Any, tag: str, node: Any) -> Any:
    kind, _, path = tag.partition(":")
    match kind:
        case "tuple" | "list":
            return loader.construct_sequence(node, deep=True)
        case "dict":
            return loader.construct_mapping(node, deep=True)
        case "str" | "unicode":
            return loader.construct_scalar(node)
        case "int" | "long":
            return _integer(loader, node)
        case "float" | "bool":
            return loader.yaml_constructors[_TAG + kind](loader, node)
        case "none":
            return None
        case "name" if path == "numpy.ndarray":
            return path
        case "object/apply" | "object/new":
            if isinstance(node, yaml.SequenceNode):
                return _python_object(path, {"args": loader.construct_sequence(node, deep=True)})
            return _python_object(path, loader.construct_mapping(node, deep=True))
    raise _UnknownTag(path or kind)


def _python_object(path: str, parts: dict[str, Any]) -> Any:
    """The value that pickle's `args`, `state` and `listitems` describe, for a few known classes."""
    arguments = parts.get("args", [])
    match path.partition(".")[0], path.rpartition(".")[2]:
        case "numpy", "dtype" if _NUMPY_NUMBER.fullmatch(arguments[0]):
            return (">" if parts["state"][1] == ">" else "<") + arguments[0]
        case "numpy", "scalar":
            return _numbers(*arguments).item()
        case "numpy", "_reconstruct":
            _, shape, dtype, is_column_major, data = parts["state"]
            if 0 in shape:
                return []
            order: Any = "F" if is_column_major else "C"
            return _numbers(dtype, data).reshape(shape, order=order).tolist()
        case "tensorflow", "TensorShape" | "Dimension":
            return arguments[0]
        case "tensorflow", "ListWrapper" | "_ListWrapper" | "_TupleWrapper":
            return [*(arguments[0] if arguments else []), *parts.get("listitems", [])]
        case ("collections", "OrderedDict") | ("tensorflow", "_DictWrapper"):
            return dict(*arguments) | parts.get("dictitems", {})
    raise _UnknownTag(path)


def _numbers(dtype: str, data: bytes | str) -> Any:
    if not _NUMPY_NUMBER.fullmatch(dtype[1:]):
        raise ValueError(f"{dtype!r} is not a type of number")
    return np.frombuffer(data.encode() if isinstance(data, str) else data, dtype)


_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_multi_constructor(_TAG + "python/", _python_value)
