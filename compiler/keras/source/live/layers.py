"""Gives each layer of a live model a stand-in, which is built already and has its attributes."""

from __future__ import annotations

from functools import cache
from typing import Any

from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.keras.containers.live import keras_base, own_activations, replaced_methods
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS
from kcc.compiler.keras.source.live import description
from kcc.compiler.keras.source.live.copying import Copier
from kcc.compiler.keras.source.live.description import Entry, base_named
from kcc.compiler.keras.source.live.frameworks import has_stand_in, stand_in_of
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins import layer as standins
from kcc.compiler.keras.source.standins import tracking
from kcc.compiler.keras.source.standins.builtin import BuiltIn, builtin_class, stored_builtin
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.variables import Variable

_INNER = {"forward_layer": "layer", "backward_layer": "backward_layer", "layer": "layer"}
_INNER |= {"cell": "cell", "cells": "cells"}
"""The attributes in which Keras's wrappers hold layers, with the key of each in the config."""


class LiveVariable(Variable):
    def __init__(self, live: Any) -> None:
        dtype = str(getattr(live.dtype, "name", live.dtype))
        name = live.name.rpartition("/")[2].partition(":")[0]
        shape = [int(size) for size in live.shape]
        super().__init__(
            None, shape, "float32" if "float" in dtype else dtype, live.trainable, name
        )
        self.live = live

    def held(self, c: Context) -> Any:
        """Its values are at hand, so it may count as a weight of whichever layer reads it."""
        if trace := current().calling:
            tracking.own(trace.spec.instance, self)
        return super().held(c)


class Mirror(standins.Layer):
    """Takes an attribute from the live layer when the user's code first reads it."""

    _kcc_live: Any = None
    _kcc_copier: LayerCopier

    def __getattr__(self, name: str) -> Any:
        live = self._kcc_live
        held = {} if live is None or name.startswith("__") else vars(live)
        if isinstance(self, BuiltIn) and (name not in held or self._has_weight(name)):
            try:
                return BuiltIn.__getattr__(self, name)
            except AttributeError:
                if not hasattr(live, name):
                    raise
        elif name not in held:
            raise AttributeError(f"kcc does not know the attribute {name!r} of {self.name!r}")
        vars(self)[name] = self._kcc_copier.copy(getattr(live, name))
        return vars(self)[name]

    def _has_weight(self, name: str) -> bool:
        """Whether its lowering has asked for this weight, which is then best shared with it."""
        trace = current().trace
        spec = trace and trace.layer.parser.objects.get(self.object_id)
        return bool(spec and name in spec.variables)


class _Graph(Mirror, standins.Model):
    is_graph = True

    @property
    def layers(self) -> list[Any]:
        return [self._kcc_copier.copy(layer) for layer in self._kcc_live.layers]

    def entry(self) -> Entry:
        entry = description.graph_entry(self._kcc_live, self._kcc_copier.entry_of)
        return entry | {"object_id": self.object_id}

    def pack(self, results: list[Any]) -> Any:
        state = vars(self._kcc_live)
        outputs = state.get("_outputs_struct", state.get("_nested_outputs"))
        if isinstance(outputs, dict) and len(outputs) == len(results):
            return dict(zip(sorted(outputs), results, strict=True))
        return super().pack(results)


class _Model(Mirror, standins.Model):
    @property
    def layers(self) -> list[Any]:
        return [self._kcc_copier.copy(layer) for layer in self._kcc_live.layers]


class Lambda(Mirror, standins.Lambda):
    """Messages show the name of its class."""


_BASES: dict[str, type] = dict.fromkeys(("Layer", "Wrapper", "AbstractRNNCell"), Mirror)
_BASES |= {"Sequential": _Graph, "Functional": _Graph, "Model": _Model, "Lambda": Lambda}


@cache
def _mirror_class(name: str) -> type:
    return _BASES.get(name) or type(name, (Mirror, builtin_class(name)), {"__module__": __name__})


class LayerCopier(Copier):
    def entry_of(self, layer: Any) -> Entry:
        """A layer, or a node of `keras.ops`, as a model's config lists it."""
        if not base_named(layer, "Layer"):
            return dict(description.as_json(layer, layer))
        made = self._copies[id(layer)][1] if id(layer) in self._copies else self._layer(layer)
        return dict(made.entry())

    def make(self, value: Any) -> Any:
        if isinstance(value, type) and keras_base(value) not in (None, value):
            return self.twin(value)
        if base_named(value, "Layer") and not base_named(value, "Metric"):
            return self._layer(value)
        if base_named(value, "Variable") or base_named(value, "KerasVariable"):
            return LiveVariable(value)
        return super().make(value)

    def base(self, cls: type) -> Any:
        is_layer = any(base.__name__ == "Layer" for base in cls.__mro__)
        if is_layer and is_keras_module(cls.__module__):
            return _mirror_class(cls.__name__)
        if is_layer and has_stand_in(cls.__module__):
            defined = require_known(stand_in_of(cls), f"the class {cls.__name__}")
            return type(cls.__name__, (Mirror, defined), {"__module__": defined.__module__})
        return super().base(cls)

    def _layer(self, live: Any) -> Any:
        kind = type(live)
        if kind.__name__ in PLUGIN_LOWERINGS:
            made = self.remember(live, stored_builtin(_described(live, description.as_json, live)))
            vars(made)["_kcc_live"] = live
            return made
        cls = self.base(kind)
        if base_named(live, "Functional") and not issubclass(cls, _Graph):
            cls = type(kind.__name__, (cls, _Graph), {"__module__": kind.__module__})
        made = self.remember(live, cls.__new__(cls))
        vars(made).update(_kcc_live=live, _kcc_copier=self, built=live.built)
        made._kcc.name, made._kcc.trainable = live.name, live.trainable
        vars(made)["supports_masking"] = live.supports_masking
        self._copy_what_a_class_hides(live, made)
        if isinstance(made, BuiltIn):
            self._describe(live, made)
            made._kcc.sets_masking = keras_base(kind) is not kind  # the subclass may have
        elif not made.is_graph:
            made._kcc.settings = _settings(live)
            made._take_dtype(live.dtype_policy.name)
        return made

    def _copy_what_a_class_hides(self, live: Any, made: Any) -> None:
        """Python never asks `__getattr__` for these."""
        own = [cls for cls in type(live).__mro__[:-1] if keras_base(cls) is not cls]
        names = {name for cls in own for name in vars(cls)} - {"build", "built"}
        if isinstance(made, standins.Lambda):
            names |= {"function", "mask", "arguments"}
            vars(made).update(mask=None, arguments={})
        for name in vars(live).keys() & {*names, *replaced_methods(live)}:
            vars(made)[name] = self.copy(vars(live)[name])

    def _describe(self, live: Any, made: BuiltIn) -> None:
        entry = _described(live, description.builtin_entry)
        config = entry["config"]
        for attribute, key in reversed(_INNER.items()):
            inner = vars(live).get(attribute)
            # tf-keras leaves out a backward layer that it has made itself.
            if base_named(inner, "Layer") and key in (*config, "backward_layer"):
                config[key] = self.entry_of(inner)
            elif isinstance(config.get(key), list) and inner is not None:
                config[key] = [self.entry_of(each) for each in inner]
        for key, activation in own_activations(live).items():
            if key in config and base_named(activation, "Layer"):
                config[key] = self.entry_of(activation)
            elif key in config and getattr(activation, "__name__", "") not in PLUGIN_LOWERINGS:
                config[key] = standins.Lambda(self.copy(activation), name=key).entry()
        described = stored_builtin(entry)._kcc
        state = made._kcc
        state.stored, state.config = described.stored, described.config
        state.input_shape = description.build_config(live).get("input_shape")


def _described(live: Any, describe: Any, *arguments: Any) -> Entry:
    try:
        return dict(describe(live, *arguments))
    except Exception as error:  # from the get_config of any of the user's classes
        raise UnsupportedError(
            printable(f"Keras cannot describe the {type(live).__name__} {live.name!r}: {error}"),
            hint="Give what it holds a get_config().",
        ) from error


def _settings(live: Any) -> dict[str, Any]:
    policy = live.dtype_policy.name
    settings: dict[str, Any] = {} if policy == "float32" else {"dtype": policy}
    if shape := vars(live).get("_batch_input_shape"):
        settings["batch_input_shape"] = list(shape)
    if live.activity_regularizer is not None:
        settings["activity_regularizer"] = "custom"
    return settings
