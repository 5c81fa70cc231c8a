"""The vocabularies of adapted IntegerLookup layers, which a `.keras` archive keeps as assets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from kcc.compiler.keras.containers.blob import Blob, damaged
from kcc.compiler.keras.containers.folders import Folder
from kcc.compiler.keras.model import snake_case
from kcc.compiler.keras.stored import WeightTree


def add_vocabularies(entry: Any, tree: WeightTree, folder: Folder) -> tuple[str, ...]:
    """Puts each vocabulary into its layer's config. Returns the local files that were read."""
    files: tuple[str, ...] = ()
    for config, path in _lookups(entry, tree, "assets"):
        is_given = isinstance(config.get("vocabulary"), list | dict)
        if not is_given and (asset := folder.find(f"{path}/vocabulary.txt")):
            config["vocabulary"] = _tokens(asset, config.get("vocabulary_size"))
            files += asset.local_files
    return files


def _lookups(entry: Any, tree: WeightTree, path: str) -> Iterator[tuple[dict[str, Any], str]]:
    """An asset has the path of its layer's group of weights, which exists even if it is empty."""
    config = entry.get("config") if isinstance(entry, dict) else None
    if not isinstance(config, dict):
        return
    if entry.get("class_name") == "IntegerLookup":
        yield config, path
    for name, child in tree.children.items():
        if name == "layer":
            yield from _lookups(config.get("layer"), child, f"{path}/layer")
        elif name in ("layers", "_layer_checkpoint_dependencies"):
            for layer, group in _with_groups(config.get("layers"), child):
                yield from _lookups(layer, child.children[group], f"{path}/{name}/{group}")


def _with_groups(layers: Any, tree: WeightTree) -> Iterator[tuple[Any, str]]:
    """Groups are numbered in the order of their layers, though Keras 2.13 skips some numbers."""
    by_kind: dict[str, list[Any]] = {}
    for layer in layers if isinstance(layers, list) else ():
        if isinstance(layer, dict):
            by_kind.setdefault(snake_case(str(layer.get("class_name"))), []).append(layer)
    names = sorted(tree.children, key=lambda name: (len(name), name))
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name if name in by_kind else re.sub(r"_\d+$", "", name), []).append(name)
    for kind, alike in by_kind.items():
        if len(groups.get(kind, ())) == len(alike):
            yield from zip(alike, groups[kind], strict=True)


def _tokens(asset: Blob, size: Any) -> list[int]:
    try:
        tokens = [int(line) for line in asset.read_config().split()]
    except ValueError:
        raise damaged(asset.label, "a line of the vocabulary is not an integer") from None
    if size and size != len(tokens):
        raise damaged(asset.label, f"it has {len(tokens)} tokens, and its layer had {size!r}")
    return tokens
