"""Ties the weights of a TensorFlow.js model to their layers, which only their names can do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kcc.compiler import limits
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import bad_file
from kcc.compiler.keras.containers.contents import text_of
from kcc.compiler.keras.model import dicts_in
from kcc.compiler.keras.stored import NamedWeights

Path = tuple[str, ...]

# The order in which any one layer makes its weights.
_ROLES = (
    *("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance"),
)
_MAX_STEPS = 24


def by_layer(architecture: Any, weights: Sequence[Weight], label: str) -> NamedWeights:
    owners: dict[str, list[Path]] = {}
    inside: dict[str, list[Path]] = {}
    two_way = set()
    for path, entry in _layers(architecture, ()):
        owners.setdefault(path[-1], []).append(path)
        for name in {text_of(item, "name") for item in dicts_in(entry)}:
            inside.setdefault(name, []).append(path)
        if entry.get("class_name") == "Bidirectional":
            two_way.add(path)
    groups: dict[Path, list[Weight]] = {}
    shares = 0
    for weight in weights:
        scopes = weight.name.split("/")[:-1][-_MAX_STEPS:]
        # TensorFlow 1 numbers a scope that is opened again: "dense_1" may get "dense_1_1/kernel".
        first = [re.sub(r"_\d+$", "", scope) for scope in scopes[:1]] + scopes[1:]
        paths = _owners(scopes, owners) or _owners(scopes, inside) or _owners(first, owners)
        shares += len(paths)
        if not paths or shares > limits.MAX_NODES:
            raise bad_file(
                label,
                f"the name of the weight {weight.name!r} does not say which layer it is of; "
                "give the Keras file that the model was converted from",
            )
        for path in paths:
            groups.setdefault(path, []).append(weight)
    return NamedWeights({path: _in_order(x, path in two_way) for path, x in groups.items()})


def _layers(model: dict[str, Any], path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """All but the nested models, each after the names of those that hold it."""
    for entry in _listed(model) or ():
        name = text_of(entry, "name") or text_of(entry.get("config"), "name")
        if _listed(entry) is None:
            yield (*path, name), entry
        else:
            yield from _layers(entry, (*path, name or "sequential"))


def _listed(entry: dict[str, Any]) -> list[dict[str, Any]] | None:
    config = entry.get("config")
    layers = config.get("layers") if isinstance(config, dict) else config
    return [x for x in layers if isinstance(x, dict)] if isinstance(layers, list) else None


def _owners(scopes: list[str], owners: dict[str, list[Path]]) -> list[Path]:
    """A layer's name may hold slashes, and may follow those of the models around it.

    Several layers of one name are one layer that models share, unless those names tell them apart.
    """
    for start in range(len(scopes)):
        for end in range(len(scopes), start, -1):
            if paths := owners.get("/".join(scopes[start:end])):
                around = set(scopes[:start])
                most = max(len(around.intersection(path[:-1])) for path in paths)
                return [path for path in paths if len(around.intersection(path[:-1])) == most]
    return []


def _in_order(weights: list[Weight], is_two_way: bool) -> list[Weight]:
    """A manifest is in Keras's order as a rule, but TensorFlow.js takes it in any."""
    if is_two_way:
        weights = sorted(weights, key=lambda weight: "/backward_" in f"/{weight.name}")
    steps = [weight.name.rpartition("/") for weight in weights]
    if any(role not in _ROLES for _, _, role in steps):
        return weights
    by_scope: dict[str, list[tuple[int, int]]] = {}
    for position, (scope, _, role) in enumerate(steps):
        by_scope.setdefault(scope, []).append((_ROLES.index(role), position))
    pending = {scope: iter(sorted(places)) for scope, places in by_scope.items()}
    return [weights[next(pending[scope])[1]] for scope, _, _ in steps]
