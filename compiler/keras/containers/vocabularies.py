"""What `adapt` has learnt and a `.keras` archive keeps outside the config: vocabularies, bins."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from kcc.compiler.keras.containers.blob import Blob, damaged
from kcc.compiler.keras.containers.folders import Folder
from kcc.compiler.keras.model import TEXT_LAYERS, snake_case
from kcc.compiler.keras.stored import OLD_LAYERS_GROUP, WeightTree


def add_vocabularies(entry: Any, tree: WeightTree, folder: Folder) -> tuple[str, ...]:
    """Puts each vocabulary into its layer's config. Returns the local files that were read."""
    files: tuple[str, ...] = ()
    for kind, config, path, group in _adapted(entry, tree, "assets"):
        if kind == "Discretization":
            _add_boundaries(config, group)
            continue
        is_text = kind in TEXT_LAYERS
        is_given = isinstance(config.get("vocabulary"), list | dict)
        if not is_given and (asset := folder.find(f"{path}/vocabulary.txt")):
            size = config.get("vocabulary_size")
            config["vocabulary"] = _words(asset, size) if is_text else _tokens(asset, size)
            if is_text and config.get("output_mode") == "tf_idf" and group.variables:
                config["idf_weights"] = group.variables[0].read().tolist()
            files += asset.local_files
    return files


def _adapted(
    entry: Any, tree: WeightTree, path: str
) -> Iterator[tuple[str, dict[str, Any], str, WeightTree]]:
    """An asset has the path of its layer's group of weights, which exists even if it is empty."""
    config = entry.get("config") if isinstance(entry, dict) else None
    if not isinstance(config, dict):
        return
    if entry.get("class_name") in ("Discretization", "IntegerLookup", *TEXT_LAYERS):
        yield entry["class_name"], config, path, tree
    for name, child in tree.children.items():
        if name == "layer":
            yield from _adapted(config.get("layer"), child, f"{path}/layer")
        elif name in ("layers", OLD_LAYERS_GROUP):
            for layer, group in _with_groups(config.get("layers"), child):
                yield from _adapted(layer, child.children[group], f"{path}/{name}/{group}")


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


def _add_boundaries(config: dict[str, Any], group: WeightTree) -> None:
    """tf.keras saves a summary of the data, values above their counts, and takes its quantiles."""
    bins, shapes = config.get("num_bins"), [weight.shape for weight in group.variables]
    if config.get("bin_boundaries") or not isinstance(bins, int) or bins < 1:
        return
    if len(shapes) == 1 and len(shapes[0]) == 2 == shapes[0][0]:
        (values, counts), share = group.variables.pop().read(), 1 / bins
        if len(values) * share >= 1:
            totals = counts.cumsum()
            values = np.interp(share + np.arange(0.0, 1.0, share), totals / totals[-1], values)
        config["bin_boundaries"] = values[:-1].astype(np.float32).tolist()


def _words(asset: Blob, size: Any) -> list[str] | None:
    """None if a word holds a line break, or is not UTF-8: the file does not tell the words then."""
    try:
        words = re.split("\r?\n", asset.read_config().decode())
    except UnicodeDecodeError:
        return None
    return None if size and size != len(words) else words


def _tokens(asset: Blob, size: Any) -> list[int]:
    try:
        tokens = [int(line) for line in asset.read_config().split()]
    except ValueError:
        raise damaged(asset.label, "a line of the vocabulary is not an integer") from None
    if size and size != len(tokens):
        raise damaged(asset.label, f"it has {len(tokens)} tokens, and its layer had {size!r}")
    return tokens
