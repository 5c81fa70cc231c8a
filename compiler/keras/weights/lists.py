"""Pairs weights that are stored as one flat list for each layer, as in an .h5 file."""

from __future__ import annotations

from collections.abc import Sequence

from kcc.compiler.errors import InputError
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.stored import Dialect, ListedWeights, NamedWeights, PairedWeights
from kcc.compiler.keras.weights.assigner import (
    Assigner,
    has_traced,
    is_known,
    namesake_hint,
    trainable_first,
)
from kcc.compiler.keras.weights.layouts import parts_per_variable


def bind_lists(
    assigner: Assigner, root: LayerSpec, stored: ListedWeights | NamedWeights | PairedWeights
) -> None:
    if isinstance(stored, NamedWeights):
        _bind_named(assigner, root, (), stored)
    elif isinstance(stored, PairedWeights):
        _bind_paired(assigner, stored)
    elif not root.traced:
        _bind_layers(assigner, root, stored.layers)
    elif root.built:  # a subclassed model, which may have weights of its own
        _bind_layers(assigner, root, stored.layers)
        assigner.assign(root, trainable_first(root), list(stored.own))


def _bind_layers(
    assigner: Assigner, root: LayerSpec, groups: list[tuple[str, list[Weight]]]
) -> None:
    filled = [(name, weights) for name, weights in groups if weights]
    by_name = dict(filled)
    if assigner.options.by_name:
        pairs = [(spec, by_name[spec.name]) for spec in root.children if spec.name in by_name]
        if not pairs and _flat_variables(root, assigner.dialect):
            assigner.graph.warn(f"no layer has the name of any group of weights in {assigner.file}")
    else:
        layers = [spec for spec in root.children if _has_weights(spec, by_name)]
        if len(layers) != len(filled):
            if not is_known(root):
                return
            raise _miscounted(assigner, root, layers, [name for name, _ in filled])
        pairs = [(spec, weights) for spec, (_, weights) in zip(layers, filled, strict=True)]
    for spec, weights in pairs:
        _bind_flat(assigner, spec, weights)


def _bind_named(
    assigner: Assigner, spec: LayerSpec, path: tuple[str, ...], stored: NamedWeights
) -> None:
    for child in spec.children:
        key = (*path, child.name)
        if child.captured is not None:
            continue
        if key in stored.layers:
            _bind_flat(assigner, child, stored.layers[key])
        elif child.model:
            _bind_named(assigner, child, key, stored)
        elif not assigner.options.by_name and _flat_variables(child, assigner.dialect):
            _bind_flat(assigner, child, [])


def _bind_paired(assigner: Assigner, stored: PairedWeights) -> None:
    for spec, weights in stored.layers.items():
        if spec.traced or any(child.instance is not None for child in spec.children):
            assigner.assign(spec, trainable_first(spec), weights)
        else:
            _bind_flat(assigner, spec, weights)


def _miscounted(
    assigner: Assigner, root: LayerSpec, layers: Sequence[LayerSpec], names: Sequence[str]
) -> InputError:
    model_names, file_names = {spec.name for spec in layers}, set(names)
    odd = [f"{spec} has none" for spec in layers if spec.name not in file_names]
    odd = odd or [f"those of {n!r} are left over" for n in names if n not in model_names]
    hint = "Are they of another model?"
    if model_names <= file_names:
        hint += " --by-name takes those whose names match"
    elif model_names & file_names:
        hint += " --by-name takes those whose names match, and --init-weights SEED draws the rest"
    strangers = [spec for spec in root.children if spec.name in file_names - model_names]
    if strangers and assigner.may_be_namesake(strangers[0]):
        hint = namesake_hint(strangers[0])
    return InputError(
        f"{assigner.file}: it has weights for {len(names)} layers, and the model has "
        f"{len(layers)} that need them{f' (by name, {odd[0]})' if odd else ''}. {hint}"
    )


def _bind_flat(assigner: Assigner, spec: LayerSpec, weights: list[Weight]) -> None:
    """One list holds the weights of a layer and of all that is inside it."""
    if not is_known(spec):
        _bind_by_weight_names(assigner, spec, weights)
        return
    variables = _flat_variables(spec, assigner.dialect)
    is_traced = has_traced(spec)
    if is_traced:
        from kcc.compiler.keras.weights import scopes

        if len(weights) > len(variables):
            weights = scopes.without_metrics(variables, weights)
    if all(variable.spec is spec for variable in variables):
        assigner.assign(spec, variables, weights)
        return
    owners = [
        variable.spec
        for variable in variables
        for _ in range(parts_per_variable(variable.spec, assigner.dialect))
    ]
    if len(owners) != len(weights):
        raise assigner.mismatch(spec, f"needs {len(owners)} weights, but has {len(weights)}")
    pairs = list(zip(owners, weights, strict=True))
    if is_traced and (stray := scopes.misplaced(spec, pairs)):
        raise InputError(
            f"{assigner.file}: the weights of {spec} are not in the order that its code gives, "
            f"as {stray.name!r} shows. If parts of it were frozen before saving, or the code "
            "has changed since, build it as it was with --build, or save it as .keras"
        )
    _assign_owned(assigner, pairs)


def _bind_by_weight_names(assigner: Assigner, spec: LayerSpec, weights: list[Weight]) -> None:
    """Inside a model with unknown layers, only the names tell where their weights lie."""
    parts = spec.walk()[1:]
    owners: dict[str, LayerSpec | None] = {}
    for part in parts:
        owners[part.name] = None if part.name in owners else part
    pairs = []
    for weight in weights:
        steps = weight.name.split("/")[:-1]
        scopes = ["/".join(steps[i:j]) for j in range(len(steps), 0, -1) for i in range(j)]
        owner = next((owners[scope] for scope in scopes if scope in owners), None)
        if owner and owner.built and owner.variables:
            pairs.append((owner, weight))
    _assign_owned(assigner, pairs)


def _assign_owned(assigner: Assigner, pairs: list[tuple[LayerSpec, Weight]]) -> None:
    shares: dict[LayerSpec, list[Weight]] = {}
    for owner, weight in pairs:
        shares.setdefault(owner, []).append(weight)
    for owner, share in shares.items():
        assigner.assign(owner, trainable_first(owner), share)


def _has_weights(spec: LayerSpec, by_name: dict[str, list[Weight]]) -> bool:
    if any(part.built and part.variables for part in spec.walk()):
        return True
    return not is_known(spec) and spec.name in by_name


def _flat_variables(spec: LayerSpec, dialect: Dialect) -> list[Variable]:
    """In the order of the old layout: all that are trainable, then all others."""
    trainable, others = _split_variables(spec, dialect)
    return list(dict.fromkeys(trainable + others))


def _split_variables(spec: LayerSpec, dialect: Dialect) -> tuple[list[Variable], list[Variable]]:
    own = [[x for x in spec.variables.values() if x.trainable == flag] for flag in (True, False)]
    inner = [_split_variables(child, dialect) for child in spec.children]
    parts = [*inner, own] if spec.lists_own_last else [own, *inner]
    trainable, others = ([x for part in parts for x in part[half]] for half in (0, 1))
    if spec.trainable:
        return trainable, others
    if dialect.version >= (3,):
        return [], [variable for part in spec.walk() for variable in trainable_first(part)]
    return [], trainable + others
