"""JSON from a file, within the limits on size and depth."""

from __future__ import annotations

import json
from typing import Any

from kcc.compiler import limits
from kcc.compiler.errors import InputError
from kcc.compiler.keras.containers.blob import bad_file, damaged, expect_config_size


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, -16 or -32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def parse_json(data: bytes | str, label: str) -> Any:
    expect_config_size(label, len(data))
    try:
        value = json.loads(data)
        if isinstance(value, str):  # json.dump(model.to_json(), file) encodes it twice
            value = json.loads(value)
    except RecursionError:
        raise too_deep(label) from None
    except ValueError as error:
        raise damaged(label, f"invalid JSON: {error}", is_text=True) from error
    _expect_shallow(value, label)
    return value


def too_deep(label: str) -> InputError:
    return bad_file(label, f"it is nested deeper than the limit of {limits.MAX_NESTING} levels")


def _expect_shallow(value: Any, label: str) -> None:
    containers = {dict, list}
    level = [value] if type(value) in containers else []
    for _ in range(limits.MAX_NESTING):
        if not level:
            return
        level = [
            item
            for parent in level
            for item in (parent.values() if type(parent) is dict else parent)
            if type(item) in containers
        ]
    if level:
        raise too_deep(label)
