"""Gives the layers that are written the names of those that they came from."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import product

from kcc.backends.common.names import Names
from kcc.backends.keras.model import Entry, snake_case
from kcc.compiler.ir.model_info import ModelInfo


def legal_name(text: str) -> str:
    """A name that TensorFlow takes for a scope, and torch for a parameter."""
    cleaned = re.sub(r"[^A-Za-z0-9_-]", "_", text)
    return cleaned if cleaned[:1].isalnum() else f"layer{cleaned}"


def name_entries(entries: Iterable[Entry], info: ModelInfo) -> None:
    """Of the entries that stand for one layer, one has its name, and the others add their role."""
    parts: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        parts[entry.calls[0].origin].append(entry)
    leaves = Counter(origin.rpartition("/")[2] for origin in parts)

    def base(origin: str) -> str:
        """A layer of a nested model drops the model's name, unless it needs it to be unique."""
        leaf = origin.rpartition("/")[2]
        return leaf if origin in info.layers and leaves[leaf] == 1 else origin

    names = Names(legal_name)
    mains = {origin: _main(group, info.class_of(origin)) for origin, group in parts.items()}
    for origin in sorted(parts, key=lambda origin: legal_name(base(origin)) != base(origin)):
        mains[origin].name = names.fresh(base(origin))
    for origin, group in parts.items():
        for entry in group:
            role = entry.calls[0].role or snake_case(entry.operation.kind)
            entry.name = entry.name or names.fresh(f"{base(origin)}_{role}")


def _main(group: list[Entry], class_name: str) -> Entry:
    """An input; else a layer of the old class, or the only one with weights; else the last."""
    for kind, entry in product(("InputLayer", class_name), group):
        if entry.operation.is_layer and entry.operation.kind == kind:
            return entry
    weighted = [entry for entry in group if entry.operation.owned and not entry.calls[0].role]
    return weighted[0] if len(weighted) == 1 else group[-1]
