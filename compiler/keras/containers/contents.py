"""What one file or folder holds: an architecture, weights, or both."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kcc.compiler.keras.containers.blob import bad_file
from kcc.compiler.keras.stored import StoredGraph, StoredWeights

if TYPE_CHECKING:
    from kcc.compiler.keras.containers.archive import Archive


@dataclass(frozen=True)
class Contents:
    container: str
    config: Any = None
    weights: StoredWeights | None = None
    keras_version: str = ""
    backend: str = ""
    compile_config: Any = None
    files: tuple[str, ...] = ()
    checksums: tuple[Callable[[], None], ...] = ()
    traced: StoredGraph | None = None
    saved_graph: Archive | None = None
    """In place of both, the archive that `Graph.save` wrote."""


def is_architecture(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("class_name"), str)
        and isinstance(value.get("config"), dict | list)
    )


def architecture(value: Any, label: str, container: str) -> Contents:
    """The contents of a parsed architecture, with what it says of itself."""
    if not is_architecture(value):
        raise bad_file(label, _why_no_architecture(value))
    return Contents(
        container,
        config=value,
        keras_version=text_of(value, "keras_version"),
        backend=text_of(value, "backend"),
        compile_config=value.get("compile_config") or None,
    )


def text_of(mapping: Any, key: str) -> str:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else ""


def _why_no_architecture(value: Any) -> str:
    keys = value if isinstance(value, dict) else {}
    if "layers" in keys or "nodes" in keys:
        return (
            "layers without the model's 'class_name', as from get_config() or Keras 0.x; "
            "write the architecture with model.to_json() in Keras 1.0 or later"
        )
    return (
        "not a Keras architecture, which has a 'class_name' and a 'config'; "
        "write one with model.to_json(), or the whole model with model.save()"
    )
