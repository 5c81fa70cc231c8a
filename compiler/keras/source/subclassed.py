"""A subclassed model as the whole model: its inputs, which its code does not declare."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.dialects.sequential import IMPLICIT
from kcc.compiler.keras.dialects.values import plain_setting
from kcc.compiler.keras.model import Call, LayerSpec, ModelSpec, Ref, Terminal
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.source.standins.layer import Model, overrides
from kcc.compiler.keras.source.standins.session import current

_NOT_INPUTS = ("self", "name", "trainable", "dtype")


def saves_only_defaults(cls: Any, entry: dict[str, Any]) -> bool:
    """Whether Keras 3 has written the constructor's defaults, whatever was passed to it."""
    if current().dialect.version < (3,) or not issubclass(cls, Model):
        return False
    example = cls.__new__(cls)
    if overrides(example, "get_config") or not overrides(example, "__init__"):
        return False
    parameters = inspect.signature(cls.__init__).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    own = {name: value for name, value in defaults.items() if name not in _NOT_INPUTS}
    saved = entry["config"]
    return bool(own) and all(
        plain_setting(saved.get(name, value)) == plain_setting(value) for name, value in own.items()
    )


def as_model(spec: LayerSpec, entry: dict[str, Any], options: LoadOptions) -> LayerSpec:
    """A functional model that calls this one, and nothing else."""
    if overrides(spec.instance, "predict_step"):
        raise UnsupportedError(
            f"{spec} has its own predict_step(), which kcc does not follow; move that into call()"
        )
    inputs: list[Terminal] = []

    def declare(shape: Any, name: str) -> Any:
        if isinstance(shape, dict):
            return {key: declare(shape[key], key) for key in sorted(shape)}
        if shape and not all(isinstance(size, int | None) for size in shape):
            return [declare(item, f"input_{len(inputs) + 1}") for item in shape]
        config = {"batch_shape": shape and [None, *shape[1:]], IMPLICIT: True}
        source = LayerSpec(name, name, "InputLayer", "InputLayer", config)
        inputs.append(Terminal(name, Ref(Call(source), 0)))
        return inputs[-1].ref

    built_for = entry.get("build_config") or {}
    if apart := built_for.get("shapes_dict"):
        keywords = {key.removesuffix("_shape"): plain_setting(x) for key, x in apart.items()}
        call = Call(spec, [], {key: declare(shape, key) for key, shape in keywords.items()})
    else:
        shape = plain_setting(built_for.get("input_shape")) or _given_shapes(spec, options)
        call = Call(spec, [declare(shape, "input_1")])
        if _tensor_parameters(spec) == len(inputs) > 1 and isinstance(call.arguments[0], list):
            call.arguments = call.arguments[0]
    layers = [*(end.ref.call.layer for end in inputs), spec]
    model = ModelSpec(layers, [call], inputs, [Terminal("output", Ref(call))])
    return LayerSpec(spec.name, spec.path, "Model", spec.stored_class, {}, model=model, wraps=spec)


def _given_shapes(spec: LayerSpec, options: LoadOptions) -> Any:
    """Those of `--input-shape`, or else of the source's own call of the model."""
    given = options.input_shapes
    if isinstance(given, Mapping) and given:
        return {name: [None, *shape] for name, shape in given.items()}
    shapes = [[None, *shape] for shape in given]
    if not shapes:
        return plain_setting(spec.instance._kcc.input_shape)
    return shapes if len(shapes) > 1 else shapes[0]


def _tensor_parameters(spec: LayerSpec) -> int:
    parameters = inspect.signature(spec.instance.call).parameters.values()
    return sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
