"""Finds the tensors of an artifact that training must keep equal, and those it cannot train."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight


class Ties(NamedTuple):
    owners: dict[Weight, Weight]
    """For each trainable tensor, the first one that holds the same elements in the same order."""
    tangled: set[Weight]
    """Tensors that share elements with another that is arranged differently."""


def find_ties(tensors: Iterable[Weight]) -> Ties:
    """Follows each tensor back through its transposes and slices to the model's own weights."""
    trainable = [tensor for tensor in dict.fromkeys(tensors) if tensor.trainable]
    sharers: dict[Weight, list[Weight]] = defaultdict(list)
    for tensor in trainable:
        for root in dict.fromkeys(_roots(tensor)):
            sharers[root].append(tensor)
    ties = Ties({tensor: tensor for tensor in trainable}, set())
    for root, group in sharers.items():
        if len(group) > 1:
            _compare(root, group, ties)
    return ties


def why_untrainable(tensor: Weight, ties: Ties) -> str | None:
    """What would make a solver update this tensor otherwise than Keras updates its source."""
    if tensor.folded:
        return "its weights had to be combined, and would not train as they do apart"
    if tensor.parameter and tensor.trainable and tensor.parameter.unsupported:
        return f"no solver applies {tensor.parameter.unsupported}; remove it or freeze the layer"
    if tensor in ties.tangled:
        return "it shares a weight with a use that needs it in another order"
    return None


def _sources(tensor: Weight) -> tuple[Weight, ...]:
    operands = tensor.recipe[1] if tensor.recipe else ()
    return operands if all(operand.trainable for operand in operands) else ()


def _roots(tensor: Weight) -> list[Weight]:
    return [root for source in _sources(tensor) for root in _roots(source)] or [tensor]


def _positions(tensor: Weight, root: Weight) -> Array:
    """Where in `root` each element comes from, or -1."""
    if tensor is root:
        return np.arange(root.size).reshape(root.shape)
    if tensor.recipe and _sources(tensor):
        return tensor.recipe[0](*(_positions(source, root) for source in _sources(tensor)))
    return np.full(tensor.shape, -1)


def _compare(root: Weight, group: list[Weight], ties: Ties) -> None:
    holder = np.full(root.size, -1, np.int32)
    seen: dict[int, Array] = {}
    for index, tensor in enumerate(group):
        positions = _positions(tensor, root)
        own = positions[positions >= 0]
        other = int(holder[own].max(initial=-1))
        if other < 0:
            holder[own], seen[index] = index, positions
        elif np.array_equal(seen[other], positions) and _roots(tensor) == _roots(group[other]):
            ties.owners[tensor] = group[other]
        else:
            ties.tangled.add(tensor)
