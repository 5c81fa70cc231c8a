"""Finds the tensors of an artifact that training must keep equal, and those it cannot train."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.passes.driver import Rewriter, rule


class Ties(NamedTuple):
    owners: dict[Weight, Weight]
    """For each trainable tensor, the first one that holds the same elements in the same order."""
    tangled: set[Weight]
    """Tensors that hold an element twice, or share some with one that is arranged differently."""


def find_ties(tensors: Iterable[Weight]) -> Ties:
    """Follows each tensor back through its transposes and slices to the model's own weights."""
    trainable = [tensor for tensor in dict.fromkeys(tensors) if tensor.trainable]
    sharers: dict[Weight, list[Weight]] = defaultdict(list)
    for tensor in trainable:
        for root in dict.fromkeys(_roots(tensor)):
            sharers[root].append(tensor)
    ties = Ties({tensor: tensor for tensor in trainable}, set(filter(repeated_roots, trainable)))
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
        return "it needs a weight twice, or in another order, and the copies would train apart"
    return None


def repeated_roots(tensor: Weight) -> list[Weight]:
    """The trainable weights of which it holds some element more than once."""

    def repeats(root: Weight) -> bool:
        positions = _positions(tensor, root)
        return bool(np.bincount(positions[positions >= 0]).max(initial=0) > 1)

    counts = Counter(_roots(tensor) if tensor.trainable else ())
    return [root for root, count in counts.items() if count > 1 and repeats(root)]


def kernel_of_each_group(op: ops.Conv, kernel: Value) -> Weight | None:
    """The trainable kernel that all groups share, as the channels of an STFTSpectrogram do."""
    parts = kernel.weight.sources
    is_joined = kernel.weight.move == ("concatenate", kernel.rank - 1) and len(parts) == op.groups
    is_shared = is_joined and op.groups > 1 and len(set(parts)) == 1
    return parts[0] if is_shared and parts[0].trainable else None


@rule(root=ops.Conv)
def tie_groups(op: ops.Conv, b: Rewriter, x: Value, kernel: Value, bias: Value) -> Value | None:
    """Groups with copies of one kernel -> a convolution of each, all reading the kernel itself."""
    if (shared := kernel_of_each_group(op, kernel)) is None:
        return None
    axis, single = op.channel_axis(x.rank), replace(op, groups=1)
    groups = zip(b.split(x, axis, op.groups), b.split(bias, 0, op.groups), strict=True)
    return b.concat([b.add(single, part, shared, shift) for part, shift in groups], axis)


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
