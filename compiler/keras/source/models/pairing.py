"""Checks the pairing of a file's weights with a model that the file does not describe.

Keras pairs them by position, and so does the binder. Where shapes are equal, only the names in the
file can show that the source, or kcc's idea of its order, is not what saved it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from kcc.compiler.errors import InputError
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.stored import NamedWeights, StoredWeights

_ROLES = {"kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}


def by_position(weights: StoredWeights | None) -> StoredWeights | None:
    """The weights in a form that needs no names, since those depend on all that a program made."""
    if isinstance(weights, NamedWeights) and weights.objects:
        return weights.objects()
    return weights


def check_roles(root: LayerSpec, file: str) -> None:
    """Refuses a weight that was saved as another kind, such as a mean in place of a gamma."""
    for spec in root.walk():
        for name, variable in () if spec.traced else spec.variables.items():
            saved = variable.source.name if isinstance(variable.source, Weight) else ""
            role = re.sub(r"(_\d+)?(:0)?$", "", saved.rpartition("/")[2], count=1)
            if role != name and {role, name} <= _ROLES:
                raise InputError(
                    f"{file}: the {name} of {spec} would be the weight saved as {saved!r}. In a "
                    "nested model the frozen weights come last, so the source must set each "
                    "`trainable` as it was when they were saved"
                )


def doubt(root: LayerSpec, group_names: Mapping[str, str]) -> str:
    """Names two layers that seem to have each other's weights, if there are any.

    `group_names` has the layer's name for each group of a file in Keras 3's layout.
    """
    for pairs in _alike(root, group_names):
        for (first, first_own), (second, second_own) in combinations(pairs, 2):
            is_swap = first != second and (first, second) == (second_own, first_own)
            if is_swap or _order(first, second) * _order(first_own, second_own) < 0:
                return (
                    f"by their positions, layer {first_own!r} takes the weights saved as {first!r} "
                    f"and {second_own!r} those of {second!r}, but the names suggest the reverse. "
                    "If the source has changed since they were saved, the result is wrong"
                )
    return ""


def _alike(root: LayerSpec, group_names: Mapping[str, str]) -> Iterator[list[tuple[str, str]]]:
    """The saved and the present name of layers whose weights could change places."""
    for owner in root.walk():
        groups: dict[Any, list[tuple[str, str]]] = {}
        for spec in owner.children:
            variables = [v for part in spec.walk() for v in part.variables.values()]
            if variables and isinstance(source := variables[0].source, Weight):
                saved = _saved_name(spec, source.name, group_names)
                key = (spec.class_name, *(variable.shape for variable in variables))
                groups.setdefault(key, []).append((saved, spec.name))
        yield from groups.values()


def _saved_name(spec: LayerSpec, weight: str, group_names: Mapping[str, str]) -> str:
    """The innermost scope of the weight that is named like the layer, but for its number."""
    steps = weight.split("/")
    if "vars" in steps:
        scopes = [group_names.get("/".join(steps[:end]), "") for end in range(len(steps))]
    else:  # Keras 1 has no scopes, and writes "dense_3_W"
        scopes = steps[:-1] or re.findall(r"^.*?_\d+", weight)
    stem = _numbered(spec.name)[0].replace("_", "")
    named = [scope for scope in scopes if _numbered(scope)[0].replace("_", "") == stem]
    return (named or [*filter(None, scopes)] or [""])[-1]


def _order(first: str, second: str) -> int:
    """For two names that Keras has numbered, which was made first; otherwise 0."""
    (stem, number), (other_stem, other_number) = _numbered(first), _numbered(second)
    return other_number - number if stem == other_stem else 0


def _numbered(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*)_(\d{1,9})", name)
    return (match[1], int(match[2])) if match else (name, 0)
