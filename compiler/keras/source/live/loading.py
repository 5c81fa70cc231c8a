"""Lowers a live model that has code of its own, and pairs each layer with its own weights."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers import live
from kcc.compiler.keras.containers.read import stored_model
from kcc.compiler.keras.dialects.detect import detect_dialect, with_given_version
from kcc.compiler.keras.lower import lower_model
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.source.live.description import build_config
from kcc.compiler.keras.source.live.layers import LayerCopier, LiveVariable
from kcc.compiler.keras.source.models import applications
from kcc.compiler.keras.source.own_code import OwnCode
from kcc.compiler.keras.stored import Dialect, PairedWeights


class _LiveCode(OwnCode):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect, applications.EXPORTS)
        self.weights = PairedWeights({})

    def settle(self, root: LayerSpec, view: Layer) -> None:
        for spec in view.parser.objects.values():
            if spec.model or not (spec.built or spec.variables):
                continue
            if spec.traced:
                variables = sorted(spec.variables.values(), key=lambda x: not x.trainable)
                self.weights.layers[spec] = [_weight(spec, x) for x in variables]
            elif spec.variables or _live(spec) is not None:
                inner = [layer for child in spec.children if (layer := _live(child)) is not None]
                self.weights.layers[spec] = live.weights_of(_built(spec), apart_from=inner)


def lower_live_model(model: Any, options: LoadOptions, keras_version: str | None) -> Graph:
    label, contents = live.live_contents(model, {"class_name": "Functional", "config": {}})
    stored = with_given_version(stored_model(label, contents), keras_version)
    code = _LiveCode(detect_dialect(stored, options))
    backend = live.keras_package(model).backend
    code.image_format, code.epsilon = backend.image_data_format(), backend.epsilon()
    with code.active():
        entry = LayerCopier(options.defines).entry_of(model) | {"build_config": build_config(model)}
    stored = replace(stored, config=entry, weights=code.weights)
    graph = lower_model(stored, replace(options, code=code))
    code.warn_of_settings(graph)
    return graph


def _live(spec: LayerSpec) -> Any:
    return None if spec.instance is None else vars(spec.instance).get("_kcc_live")


def _built(spec: LayerSpec) -> Any:
    layer = _live(spec)
    if layer is None:
        raise UnsupportedError(
            f"{spec} has weights, and is made anew in each call; make it in __init__() or build()"
        )
    if spec.variables and not layer.weights:
        raise _unbuilt(spec)
    return layer


def _unbuilt(spec: LayerSpec) -> UnsupportedError:
    return UnsupportedError(f"{spec} has no weights yet; call the model on some data first")


def _weight(spec: LayerSpec, variable: Variable) -> Weight:
    """One that the user's code has read, or else one of the built-in layer that it derives from."""
    found = next((x for x in spec.instance._kcc.variables if x.key == variable.name), None)
    if isinstance(found, LiveVariable):
        held = found.live
    elif found is not None:
        _built(spec)
        raise _unbuilt(spec)
    else:
        held = _inherited(_built(spec), variable.name)
    if held is None:
        raise UnsupportedError(f"kcc cannot find the {variable.name} of {spec}")
    return live.copy_of(held, variable.name).astype(np.float32)


def _inherited(layer: Any, path: str) -> Any:
    for name in path.split("/"):
        # A recurrent layer's weights are its cell's, and Keras 3 has only a `kernel`.
        spellings = (name, f"_{name}", name.removeprefix("depthwise_"))
        places = (
            getattr(x, n, None) for x in (layer, getattr(layer, "cell", 0)) for n in spellings
        )
        layer = next((x for x in places if x is not None), None)
    return layer
