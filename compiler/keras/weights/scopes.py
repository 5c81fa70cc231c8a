"""Checks the pairing of a traced layer's flat list of weights against the names in the file.

The list's order depends on which sub-layers were frozen, which no config records. But a weight's
name holds those of the layers around it, and Keras numbers unnamed layers as they are made.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec, Variable

_OF_METRICS = {"total", "count"}


def without_metrics(variables: Sequence[Variable], stored: list[Weight]) -> list[Weight]:
    """tf.keras lists the sums of a layer's metrics among its weights."""
    others = _OF_METRICS - {variable.name for variable in variables}
    return [weight for weight in stored if _steps(weight)[-1] not in others]


def misplaced(spec: LayerSpec, pairs: Sequence[tuple[LayerSpec, Weight]]) -> Weight | None:
    """A weight whose name shows that it is not of the sub-layer that it was paired with."""
    everywhere = {step for _, weight in pairs for step in _steps(weight)[:-1]}
    kinds = {_stem(owner.name) for owner, _ in pairs if owner.serial is not None}
    numbered: dict[str, list[tuple[int, int, Weight]]] = {}
    for owner, weight in pairs:
        scopes, part = _steps(weight)[:-1], owner
        if part.serial is None and part is not spec and part.name in everywhere - set(scopes):
            return weight
        is_absent = _stem(owner.name) not in map(_stem, scopes)
        if scopes and is_absent and _stem(scopes[-1]) in kinds - _stems_around(owner):
            return weight
        while part is not spec and part.parent:
            stem = _stem(part.name)
            found = [
                m for step in scopes if (m := re.fullmatch(rf"{re.escape(stem)}(_\d+)?", step))
            ]
            if part.serial is not None and len(found) == 1:
                number = int((found[0][1] or "_0")[1:])
                numbered.setdefault(stem, []).append((part.serial, number, weight))
            part = part.parent
    for entries in numbered.values():
        for before, after in pairwise(sorted(entries, key=lambda entry: entry[0])):
            if after[1] < before[1]:
                return after[2]
    return None


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _stems_around(spec: LayerSpec | None) -> set[str]:
    return set() if spec is None else {_stem(spec.name)} | _stems_around(spec.parent)


def _steps(weight: Weight) -> list[str]:
    return weight.name.partition(":")[0].split("/")
