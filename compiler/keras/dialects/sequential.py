"""Joins the layers of a Sequential model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kcc.compiler.keras.model import Call, ConfigError, LayerSpec, ModelSpec, Ref, Terminal
from kcc.compiler.keras.stored import Dialect

IMPLICIT = "implicit"
"""The config key that marks an InputLayer which the file leaves out."""


def join_sequential(
    layers: Sequence[LayerSpec], branches: Sequence[ModelSpec], built_for: Any, dialect: Dialect
) -> ModelSpec:
    """`branches` feed a first layer that is Keras 1's Merge; `built_for` is a recorded shape."""
    if not layers:
        raise ConfigError("a Sequential model has no layers")
    rest = list(layers)
    calls = [call for branch in branches for call in branch.calls]
    x: Any
    if branches:
        inputs = [terminal for branch in branches for terminal in branch.inputs]
        x = [terminal.ref for branch in branches for terminal in branch.outputs]
    else:
        sources = [rest.pop(0)] if rest[0].is_input else _implicit(rest[0], built_for, dialect)
        inputs = [Terminal(source.name, Ref(Call(source), 0)) for source in sources]
        x = inputs[0].ref if len(inputs) == 1 else [terminal.ref for terminal in inputs]
    for layer in rest:
        if not layer.is_input:
            calls.append(Call(layer, [x]))
            x = Ref(calls[-1])
    listed = _share_by_name([layer for branch in branches for layer in branch.layers], calls)
    return ModelSpec([*listed, *layers], calls, inputs, [Terminal(layers[-1].name, x)])


def _implicit(first: LayerSpec, built_for: Any, dialect: Dialect) -> list[LayerSpec]:
    if first.model:
        recorded = [terminal.ref.call.layer.config for terminal in first.model.inputs]
    else:
        recorded = [first.config]
    if dialect.version < (2,):
        name = f"{first.stored_class.lower()}_input_1"
    else:
        name = f"{first.name}_input" if dialect.version < (3,) else "input_layer"
    sources = []
    for config in recorded:
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        if len(recorded) == 1 and built_for and (not shape or first.class_name == "Embedding"):
            shape = built_for
        settings = {"batch_shape": shape, "dtype": config.get("dtype"), IMPLICIT: True}
        sources.append(LayerSpec(name, name, "InputLayer", "InputLayer", settings))
    return sources


def _share_by_name(layers: Sequence[LayerSpec], calls: Sequence[Call]) -> list[LayerSpec]:
    """A layer that several branches use is written out in each, but has one set of weights."""
    firsts: dict[str, LayerSpec] = {}
    shared = {layer: firsts.setdefault(layer.name, layer) for layer in layers}
    for call in calls:
        call.layer = shared.get(call.layer, call.layer)
    return list(firsts.values())
