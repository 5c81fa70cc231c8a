"""What is particular to pairing a file's weights with a model that the file does not describe."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from kcc.compiler.keras.stored import (
    ListedWeights,
    NamedWeights,
    ObjectWeights,
    StoredModel,
    StoredWeights,
)

_FIRST_LAYER = "layer_with_weights-0"


def by_position(stored: StoredModel, model: Any) -> StoredWeights | None:
    """The weights in a form that needs no names, since those depend on all that a program made."""
    weights = stored.weights
    if isinstance(weights, NamedWeights) and weights.objects:
        weights = weights.objects()
    if isinstance(weights, ObjectWeights) and model.is_graph:
        # tf.train.Checkpoint(model=model, optimizer=...) holds the model under a name.
        held = [child for child in weights.children.values() if _FIRST_LAYER in child.children]
        if len(held) == 1 and _FIRST_LAYER not in weights.children:
            return held[0]
    return weights


def doubts(weights: StoredWeights | None, model: Any) -> Iterator[str]:
    """Keras pairs layers by position. This finds two whose names say that they changed places."""
    if not isinstance(weights, ListedWeights) or not model.is_graph:
        return
    if len(weights.layers) != len(model.layers):
        return
    alike: dict[Any, list[tuple[str, str]]] = {}
    for (name, group), layer in zip(weights.layers, model.layers, strict=True):
        if group:
            alike.setdefault(tuple(w.shape for w in group), []).append((name, layer.name))
    for pairs in alike.values():
        for (first, first_own), (second, second_own) in combinations(pairs, 2):
            if _order(first, second) * _order(first_own, second_own) < 0 or (
                (first, second) == (second_own, first_own)
            ):
                yield (
                    f"as in Keras, layer {first_own!r} takes the weights saved as {first!r}, and "
                    f"{second_own!r} those of {second!r}, but the names suggest the reverse. Has "
                    "the source changed since they were saved? --by-name pairs them by name"
                )
                return


def _order(first: str, second: str) -> int:
    """For two names that Keras has numbered, which was made first; otherwise 0."""
    (stem, number), (other_stem, other_number) = _numbered(first), _numbered(second)
    return other_number - number if stem == other_stem else 0


def _numbered(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*)_(\d{1,9})", name)
    return (match[1], int(match[2])) if match else (name, 0)
