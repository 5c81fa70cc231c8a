"""Keras's own layers. Each is its config, and the lowering that a saved one would get."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from kcc.compiler.keras.model import LayerSpec, map_leaves
from kcc.compiler.keras.source.script.unknown import Origin, Unknown, require_known
from kcc.compiler.keras.source.standins import attributes, masking, tracking
from kcc.compiler.keras.source.standins.attributes import WEIGHTS
from kcc.compiler.keras.source.standins.calling import call_own
from kcc.compiler.keras.source.standins.functions import (
    Function,
    get_activation,
    registered_activation,
)
from kcc.compiler.keras.source.standins.layer import Lambda, Layer, is_users, overrides
from kcc.compiler.keras.source.standins.lowered import build_lowered, call_lowered, shape_given
from kcc.compiler.keras.source.standins.session import Trace, current, refuse
from kcc.compiler.keras.source.standins.signatures import (
    declares_input,
    is_layer_class,
    layer_config,
)
from kcc.compiler.keras.source.standins.tensor import (
    Tensor,
    call_function,
    first_symbolic,
    plain,
    tensors_in,
)
from kcc.compiler.keras.source.standins.types import TensorShape
from kcc.compiler.keras.source.standins.variables import Initializer

ACTIVATION_KEYS = ("activation", "recurrent_activation")
_PER_AXIS = ("kernel_size", "strides", "dilation_rate", "pool_size")
_AMOUNTS = ("ZeroPadding.padding", "Cropping.cropping", "UpSampling.size")
_DEFAULTS = {"use_bias": True, "padding": "valid", "data_format": "channels_last", "groups": 1}
_DEFAULTS |= dict.fromkeys(("return_sequences", "return_state", "go_backwards", "mask_zero"), False)
_DEFAULTS |= {"center": True, "scale": True}
# Keras's own `call` goes through these, and through private methods, where a lowering does not.
_STEPS_OF_CALL = {"convolution_op", "get_initial_state", "inner_loop", "step", *WEIGHTS}


class BuiltIn(Layer):
    keras_name = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        session = current()
        name, config = layer_config(
            self.keras_name, args, kwargs, session.dialect, session.image_format
        )
        super().__init__(config.pop("trainable", True), config.pop("name", None))
        self._kcc.has_input_shape = declares_input(name, kwargs, session.dialect)
        self.supports_masking = masking.supports_masking(name, config, session.dialect)
        self._kcc.sets_masking = self._masks_by_class and type(self).supports_masking
        for key in ACTIVATION_KEYS:  # tf.keras also takes the name of a layer, such as "LeakyReLU"
            if isinstance(given := config.get(key), str):
                own = registered_activation(given)
                config[key] = own or (builtin_class(given)() if is_layer_class(given) else given)
        if name == "Bidirectional" and isinstance(config["layer"], Layer):
            config |= _both_directions(config["layer"], config.get("backward_layer"))
        self._kcc.class_name, self._kcc.config = name, config
        self._kcc.assigned += [x for x in config.values() if isinstance(x, Layer)]
        for key in self._settings:  # Keras's constructor assigns each, whatever was there before
            vars(self).pop(key, None)
            self._hide_class_member(key)

    @property
    def _settings(self) -> set[str]:
        """The attributes that Keras's own class has from its constructor."""
        known = attributes.settings_of(self.keras_name, current().dialect)
        return known | self._kcc.config.keys() - {"alpha"}

    def _hide_class_member(self, key: str) -> None:
        """Python would not ask `__getattr__` for a setting that the user's class also defines."""
        if any(key in vars(cls) for cls in type(self).__mro__[:-1] if is_users(cls)):
            if isinstance(getattr(type(self), key), property):
                self._kcc.replaced.append(key)
            vars(self)[key] = BuiltIn.__getattr__(self, key)

    def __getattr__(self, name: str) -> Any:
        config = self._kcc.config
        if name in WEIGHTS:
            return self._weight(name)
        if name in ACTIVATION_KEYS and name in self._settings:
            return get_activation(config.get(name))
        rank = next((int(char) for char in self.keras_name if char.isdigit()), 0)
        if name in _PER_AXIS and rank and (name in config or "Conv" in self.keras_name):
            return attributes.normalized(name, config.get(name, 1), rank)
        if name in config and f"{self.keras_name[:-2]}.{name}" in _AMOUNTS:
            is_number = name == "size" and rank == 1
            return config[name] if is_number else attributes.normalized(name, config[name], rank)
        if name == "state_size" and "units" in config:
            return [config["units"]] * 2 if "LSTM" in self.keras_name else config["units"]
        if (
            name == "get_initial_state"
            and "units" in config
            and masking.is_recurrent(self.keras_name)
        ):
            return partial(attributes.zero_states, self.keras_name, config)
        if name in config:
            return config[name]
        if name == "strides" and "Pooling" in self.keras_name and name in self._settings:
            return self.pool_size if "pool_size" in config else (2,) * rank
        if name in self._settings:
            if name in _DEFAULTS:
                return _DEFAULTS[name]
            cause = f"the default {name} of Keras's {self.keras_name}"
            return Unknown(Origin(cause, advice=f"pass {name} to its constructor"))
        if name == "forward_layer" and isinstance(config.get("layer"), Layer):
            return config["layer"]
        is_whole = masking.is_recurrent(self.keras_name) and "Cell" not in self.keras_name
        if (name == "cell" and is_whole) or (name.endswith("_dense") and "Head" in self.keras_name):
            return attributes.Part(name, self._kcc.replaced)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        state = self._kcc
        is_made = bool(state.class_name or state.config)
        if is_made and name in self._settings:
            if current().calling:
                refuse(f"it changes the {name} of a {self.keras_name} during a call")
            attributes.change(self.keras_name, state.config, name, value)
            self._hide_class_member(name)
            # The constructor has decided whether it hands masks on.
            state.sets_masking |= name == "mask_zero"
        else:
            if is_made and attributes.is_inner(self.keras_name, name):
                state.replaced.append(name)
            state.sets_masking |= name == "supports_masking"
            super().__setattr__(name, value)

    def adapt(self, *args: Any, **kwargs: Any) -> None:
        """A Normalization's statistics are weights. A layer left without its table is refused."""

    @property
    def is_traced(self) -> bool:
        methods = ("__call__", "call", "build", *self._replaced_steps())
        return self._has_own_masks or any(overrides(self, name) for name in methods)

    @property
    def _has_mask_rule(self) -> bool:
        name = self.keras_name
        is_special = name.endswith(("Embedding", "Bidirectional")) or masking.is_recurrent(name)
        return is_special or masking.has_own_rule(name, current().dialect) or super()._has_mask_rule

    @property
    def _has_own_masks(self) -> bool:
        """Whether the user's code has a say in the masks of the results."""
        is_cell = self.keras_name.endswith(("Cell", "Cells"))
        return overrides(self, "compute_mask") or (self._kcc.sets_masking and not is_cell)

    def _replaced_steps(self) -> list[str]:
        own = [name for cls in type(self).__mro__[:-1] if is_users(cls) for name in vars(cls)]
        private = [n for n in own if n[0] == "_" != n[1] and callable(getattr(type(self), n))]
        steps = [name for name in (*own, *vars(self)) if name in _STEPS_OF_CALL]
        return [*private, *steps, *self._kcc.replaced]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._kcc.config

    def entry(self) -> dict[str, Any]:
        state = self._kcc
        if state.stored is not None:
            return state.stored | {"object_id": self.object_id}
        config = {key: self._saved(key, value) for key, value in state.config.items()}
        config |= {"name": self.name, "trainable": self.trainable}
        return {"class_name": state.class_name, "config": config, "object_id": self.object_id}

    def _saved(self, key: str, value: Any) -> Any:
        if key.endswith(("initializer", "init")):
            return value if isinstance(value, str | dict) else None
        if key.endswith(("regularizer", "constraint")):
            return value if isinstance(value, str | dict | None) else "custom"
        if key in ("dtype", "seed") and not isinstance(value, str | int):
            return None
        if key in ACTIVATION_KEYS:
            if isinstance(value, Function) and value.activation_name:
                return value.activation_name
            if callable(value) and not isinstance(value, Layer | Unknown):
                return Lambda(value, name=key).entry()
        if key == "cell" and isinstance(value, list | tuple):
            value = builtin_class("StackedRNNCells")(value)
        return _as_json(require_known(value, f"the {key} of {self.keras_name}"))

    def _trace(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_traced:
            return self._lower(trace, args, kwargs)
        return call_own(self, trace, args, kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Keras passes masks on in `__call__`, so that `super().call(x)` sees and gives none."""
        session = current()
        if (trace := session.calling) is None:
            return Unknown(f"a call of {self.keras_name} on data")
        is_whole = self.is_traced and not overrides(self, "call")
        if not (is_whole or masking.reads_masks_in_call(self.keras_name, session.dialect)):
            args, kwargs = map_leaves(unmasked, plain((args, kwargs)))
        results = self._lower(trace, args, kwargs)
        if masking.sets_masks_in_call(self.keras_name, session.dialect):
            return results
        return results if is_whole and not self._has_own_masks else map_leaves(unmasked, results)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if (trace := current().trace) is None:
            return super().compute_output_shape(input_shape)
        trial = replace(self._spec(trace), variables={}, sublayers={})
        results = build_lowered(trial, trace.layer, input_shape)
        shapes = [TensorShape(n if isinstance(n, int) else None for n in y.shape) for y in results]
        return shapes if len(shapes) > 1 else shapes[0]

    def _lower(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if replaced := self._replaced_steps() if is_users(type(self)) else self._kcc.replaced:
            refuse(
                f"it has its own {replaced[0]}, which the call() of Keras's {self.keras_name} may "
                "use and kcc's does not; write out call() in a subclass"
            )
        if args and self._kcc.input_shape is None:
            self._kcc.input_shape = shape_given(args[0])
        y, *others = call_lowered(self._spec(trace), trace, args, kwargs)
        if self.keras_name.endswith(("Cell", "Cells")):
            return y, others
        return [y, *others] if others else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self.keras_name.endswith("Embedding"):
            return Function("keras.ops.not_equal")(inputs, 0) if self.mask_zero else None
        if self.keras_name == "Masking":
            value = self._kcc.config.get("mask_value", 0.0)
            return Function("keras.ops.any")(Function("keras.ops.not_equal")(inputs, value), -1)
        if first_symbolic(mask):
            return Unknown(f"the compute_mask() of {self.keras_name}, between a model's layers")
        trace = current().calling
        if trace is None or not tensors_in(mask):
            return None
        if self._has_own_masks and not masking.has_own_rule(self.keras_name, current().dialect):
            return mask if masking.keeps_steps(self.keras_name, self.entry()["config"]) else None
        # The lowering knows what becomes of a mask, and its unused results are dropped later.
        if isinstance(inputs, Tensor):
            inputs = Tensor(inputs.held(current().context()), mask)
        masks = [y._keras_mask for y in call_lowered(self._spec(trace), trace, (inputs,), {})]
        return masks if len(masks) > 1 else masks[0]

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        settings = (self.strides, self.padding, self.data_format, self.dilation_rate)
        return call_function("ops.conv", inputs, kernel, *settings)

    def _spec(self, trace: Trace) -> LayerSpec:
        spec = trace.spec_of(self)
        return spec.base or spec

    def _weight(self, name: str) -> Any:
        trace = current().trace
        if trace is None:
            return Unknown(f"the {name} of a layer, read before the model runs")
        spec = self._spec(trace)
        if not spec.built and self._kcc.input_shape is not None:
            build_lowered(spec, trace.layer, self._kcc.input_shape)
        if name == "bias" and not self.use_bias:
            return None
        if name not in spec.variables:
            refuse(f"it reads the {name} of {spec}, which has none or is not built yet")
        variable = spec.variables[name]
        if trace.building:
            return Initializer()(variable.shape)
        return Tensor(trace.b.constant(variable.weight))


@cache
def builtin_class(name: str) -> type[BuiltIn]:
    return type(name, (BuiltIn,), {"keras_name": name, "__module__": __name__})


def stored_builtin(entry: dict[str, Any]) -> BuiltIn:
    """One of Keras's layers that the config of a user's layer holds."""
    cls = builtin_class(entry["class_name"])
    layer, config = cls.__new__(cls), entry["config"]
    Layer.__init__(layer, config.get("trainable", True), config.get("name"))
    state: tracking.State = layer._kcc
    state.stored, state.sets_masking = entry, False
    state.config = {k: v for k, v in config.items() if k not in ("name", "trainable")}
    built_for = entry.get("build_config")
    state.input_shape = built_for.get("input_shape") if isinstance(built_for, dict) else None
    return layer


def _both_directions(layer: Layer, backward: Any) -> dict[str, Any]:
    """Bidirectional runs copies of the layer that it is given."""
    if layer._kcc.stored is not None:
        return {"layer": layer._kcc.stored}
    forward = _remade(layer, "forward")
    return {"layer": forward, "backward_layer": backward or _remade(layer, "backward")}


def _remade(layer: Layer, direction: str) -> Layer:
    is_built_in = isinstance(layer, BuiltIn)
    twin = copy.deepcopy(layer)
    config = twin._kcc.config if is_built_in else layer.get_config()
    if direction == "backward":
        if not is_built_in and "go_backwards" not in config:
            refuse(f"kcc cannot reverse a {type(layer).__name__}; give it as backward_layer")
        config["go_backwards"] = not config.get("go_backwards")
    twin = twin if is_built_in else layer.from_config(config)
    twin._kcc.name = f"{direction}_{layer.name}"
    return twin


def unmasked(x: Any) -> Any:
    has_mask = isinstance(x, Tensor) and x._keras_mask is not None
    return Tensor(x.held(current().context())) if has_mask else x


def _as_json(value: Any) -> Any:
    if isinstance(value, Layer):
        return value.entry()
    if isinstance(value, list | tuple | range):
        return [_as_json(item) for item in value]
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    return value
