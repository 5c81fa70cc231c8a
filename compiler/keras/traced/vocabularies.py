"""The vocabularies of adapted lookup layers, which a SavedModel keeps as constants of its graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kcc.compiler.keras.containers.blob import damage_reported
from kcc.compiler.keras.stored import StoredGraph
from kcc.compiler.keras.traced.messages import Node, array_of
from kcc.compiler.keras.traced.program import Program


def add_vocabularies(architecture: Any, stored: StoredGraph) -> None:
    """Puts each vocabulary that can be found into its layer's config."""
    program = Program(stored)
    with damage_reported(stored.label):
        objects = stored.layers()
        for path, config in _configs(architecture, ()):
            if path in objects and config.get("vocabulary", ()) is None:
                config["vocabulary"] = _tokens(program, objects[path], bool(config.get("invert")))


def _configs(model: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for entry in model["config"].get("layers", ()):
        inner = (*path, entry["config"].get("name"))
        is_model = entry["class_name"] in ("Sequential", "Functional", "Model")
        is_graph = is_model and "layers" in entry["config"]
        yield from _configs(entry, inner) if is_graph else [(inner, entry["config"])]


def _tokens(program: Program, layer: int, is_inverse: bool) -> list[Any] | None:
    """In the order of their ids."""
    number = layer
    for step in ("_lookup_layer", "lookup_table"):  # only TextVectorization has the first
        number = program.children(number).get(step, number)
    if (table := program.table(number)) is None:
        return None
    tokens, ids = map(
        _items, (table.values, table.keys) if is_inverse else (table.keys, table.values)
    )
    if len(tokens) != len(ids) or not ids or max(ids) - min(ids) + 1 != len(set(ids)):
        return None
    return [token for _, token in sorted(zip(ids, tokens, strict=True))]


def _items(constant: Node) -> list[Any]:
    if constant.attributes.get("dtype") != "string":
        return list(array_of(constant).ravel().tolist())
    words = constant.attributes["value"].string_val
    return [word.decode(errors="surrogateescape") for word in words]
