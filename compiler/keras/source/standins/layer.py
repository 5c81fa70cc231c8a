"""`keras.layers.Layer`, `keras.Model` and `Lambda`, for the user's classes to derive from."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from kcc.compiler.keras.lowering.precision import WHOLE_TYPES
from kcc.compiler.keras.model import map_leaves
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown, require_known
from kcc.compiler.keras.source.standins import tracking
from kcc.compiler.keras.source.standins.calling import call_own
from kcc.compiler.keras.source.standins.libraries import DEFINITIONS
from kcc.compiler.keras.source.standins.lowered import call_lowered, output_shape, shape_given
from kcc.compiler.keras.source.standins.session import Handle, Trace, current, refuse
from kcc.compiler.keras.source.standins.signatures import SHAPE_KEYS
from kcc.compiler.keras.source.standins.tensor import first_symbolic, plain
from kcc.compiler.keras.source.standins.types import ElementType
from kcc.compiler.keras.source.standins.variables import Variable

_FLOAT32 = ElementType("float32")
_OWN_STORAGE = ("save_own_variables", "load_own_variables", "weights", "trainable_weights")
_INPUT_KEYS = (*SHAPE_KEYS, "batch_size")


def is_users(cls: type) -> bool:
    """A library's layer, as kcc defines it, is run like the user's own."""
    return not cls.__module__.startswith("kcc.compiler.") or cls.__module__.startswith(DEFINITIONS)


def overrides(layer: Any, name: str) -> bool:
    """Whether the user's code has its own version of a method."""
    owner = next((cls for cls in type(layer).__mro__ if name in vars(cls)), None)
    return name in vars(layer) or (owner is not None and owner is not object and is_users(owner))


def _inert(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: Unknown(f"the model's {name}()")


def _marks_built(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def wrapper(self: Layer, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        if current().dialect.version >= (3,):
            self.built = True

    return wrapper


class Layer(tracking.Trackable):
    is_graph = False
    """Whether it is a Sequential or functional model, whose `entry` describes it in full."""
    built = False
    supports_masking = False
    stateful = False
    input_spec: Any = None
    activity_regularizer: Any = None
    dtype = compute_dtype = variable_dtype = _compute_dtype = _FLOAT32
    dtype_policy = _dtype_policy = SimpleNamespace(
        name=_FLOAT32, compute_dtype=_FLOAT32, variable_dtype=_FLOAT32
    )

    def __init_subclass__(cls) -> None:
        if is_users(cls) and "build" in vars(cls):
            cls.build = _marks_built(cls.build)  # type: ignore[method-assign]

    def __init__(
        self, trainable: bool = True, name: Any = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        state = self._kcc
        state.name = name if isinstance(name, str) else current().new_name(type(self).__name__)
        state.is_named = isinstance(name, str)
        state.trainable = bool(trainable)
        state.settings = {key: kwargs[key] for key in _INPUT_KEYS if kwargs.get(key) is not None}
        state.has_input_shape = any(key in state.settings for key in SHAPE_KEYS)
        if isinstance(dtype, str):
            state.settings["dtype"] = str(dtype)
            self._take_dtype(dtype)
        if kwargs.get("autocast") is False:
            self.autocast = False
        if kwargs.get("activity_regularizer") is not None:
            state.settings["activity_regularizer"] = "custom"
        # Since Keras 2 it forgets what was set before its constructor ran.
        if not (self._masks_by_class or current().dialect.version < (2,)):
            self.supports_masking = overrides(self, "compute_mask")

    def _take_dtype(self, name: str) -> None:
        """Its code casts to this. Every kind of float stays float32, in which kcc computes."""
        if name in WHOLE_TYPES:
            names = ("dtype", "compute_dtype", "variable_dtype", "_compute_dtype")
            vars(self).update(dict.fromkeys(names, ElementType(name)))

    @property
    def _masks_by_class(self) -> bool:
        return any("supports_masking" in vars(c) for c in type(self).__mro__ if is_users(c))

    @property
    def _has_mask_rule(self) -> bool:
        return overrides(self, "compute_mask")

    @property
    def _supports_masking(self) -> bool:
        """A class's own `supports_masking` hides tf.keras's property, which then is never set."""
        if self._masks_by_class and current().dialect.in_tensorflow:
            return self._has_mask_rule
        return self.supports_masking

    @_supports_masking.setter
    def _supports_masking(self, value: bool) -> None:
        self.supports_masking = value

    @property
    def object_id(self) -> Handle:
        return self._kcc.handle

    @property
    def is_traced(self) -> bool:
        """Whether it is lowered by running its code, and not from its config."""
        return not self.is_graph

    @property
    def name(self) -> str:
        return str(vars(self).get("_name") or self._kcc.name)

    @name.setter
    def name(self, name: str) -> None:
        self._kcc.name, self._kcc.is_named = name, True

    @property
    def trainable(self) -> bool:
        return self._kcc.trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._kcc.trainable = bool(value)
        if not current().dialect.standalone:
            for layer in self.layers if self.is_graph else tracking.sublayers(self):
                layer.trainable = value

    @property
    def trainable_weights(self) -> Any:
        return Unknown("a layer's list of weights")

    @trainable_weights.setter
    def trainable_weights(self, variables: list[Any]) -> None:
        """Keras 1 and early Keras 2 leave it to a layer to list its weights."""
        state = self._kcc
        if any(not isinstance(x, Variable) or x.owner not in (None, self) for x in variables):
            refuse("it lists the weights of other layers as its own")
        for variable in variables:
            tracking.own(self, variable)
        others = [x for x in state.variables if all(x is not listed for listed in variables)]
        state.variables = [*variables, *others]

    weights = variables = trainable_variables = non_trainable_weights = losses = property(
        lambda self: Unknown("a layer's list of weights or losses")
    )

    def add_weight(self, *args: Any, **kwargs: Any) -> Variable:
        """Its name came first in Keras 2, and its shape in Keras 1 and 3."""
        names = ["shape", "initializer", "dtype", "trainable"]
        if args and isinstance(args[0], str | None):
            names = ["name", "shape", "dtype", "initializer", "regularizer", "trainable"]
        given = dict(zip(names, args, strict=False)) | kwargs
        shape = given.get("shape")
        variable = Variable(
            shape=() if shape is None else shape,
            dtype=given.get("dtype"),
            trainable=given.get("trainable"),
            name=given.get("name"),
        )
        tracking.own(self, variable)
        if any(given.get(key) is not None for key in ("regularizer", "constraint")):
            self._kcc.settings[f"{variable.key}_constraint"] = "custom"
        return variable

    add_variable = add_weight

    def add_loss(self, *args: Any, **kwargs: Any) -> None:
        current().acts_in_training("a loss added with add_loss")

    def add_metric(self, *args: Any, **kwargs: Any) -> None:
        pass

    def build(self, input_shape: Any = None, *others: Any, **named: Any) -> None:
        shapes = [x for x in (input_shape, *others, *named.values()) if x is not None]
        self._kcc.input_shape = shapes if len(shapes) > 1 else next(iter(shapes), None)
        self._kcc.built_after = len(self._kcc.variables)
        self.built = True

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return inputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask if self._supports_masking else None

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}

    @classmethod
    def from_config(cls, config: Any) -> Any:
        return config if isinstance(config, Unknown) else cls(**config)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if (trace := current().trace) is None:
            return Unknown("compute_output_shape(), outside build()")
        return output_shape(self, trace, input_shape)

    count_params = _inert("count_params")
    get_weights = _inert("get_weights")
    set_weights = _inert("set_weights")

    def __getattr__(self, name: str) -> Any:
        """What a layer has once a functional model has called it."""
        if name in ("input", "output") and self._kcc.nodes:
            return getattr(self._kcc.nodes[0], name)
        if name in ("get_input_at", "get_output_at"):
            return lambda number: getattr(self._kcc.nodes[number], name.split("_")[1])
        if name in ("input_shape", "output_shape") and hasattr(self, name.partition("_")[0]):
            return map_leaves(lambda x: x.shape, getattr(self, name.partition("_")[0]))
        raise AttributeError(f"kcc does not know the attribute {name!r} of {type(self).__name__}")

    def entry(self) -> dict[str, Any]:
        """The layer as a model's config lists it."""
        settings = {k: v for k, v in self._kcc.settings.items() if find_unknown(v) is None}
        shape = settings.pop("input_shape", None)
        if "input_dim" in settings:
            shape = [settings.pop("input_dim")]
        batch = settings.pop("batch_size", None)
        if shape is not None:
            settings["batch_input_shape"] = [batch, *shape]
        config = {"name": self.name, "trainable": self.trainable, **plain(settings)}
        return {"class_name": type(self).__name__, "config": config, "object_id": self.object_id}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace = current().calling
        if not trace and args and self._kcc.input_shape is None:
            self._kcc.input_shape = shape_given(args[0])
        if symbolic := first_symbolic((args, kwargs)):
            return symbolic[0].record_call(self, args, kwargs)
        if trace and (own := [name for name in _OWN_STORAGE if overrides(self, name)]):
            kind = type(self).__name__
            refuse(f"{kind} has its own {own[0]}, so kcc cannot tell how its weights are stored")
        if trace:
            return self._trace(trace, args, kwargs)
        if (data := find_unknown(plain((args, kwargs)))) is not None and data.__origin__.skipped:
            return data  # it may stand for a tensor of the model, and it tells why
        return Unknown(f"a call of {type(self).__name__} on data")

    def _trace(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return call_own(self, trace, args, kwargs)


class Model(Layer):
    """A subclassed model. Nothing that trains, saves or shows it does anything."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @property
    def layers(self) -> list[Any]:
        return tracking.sublayers(self)

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        refuse(f"{type(self).__name__} has no call(); choose a part of it with --build")

    def pack(self, results: list[Any]) -> Any:
        """The results of a graph, in the structure of its outputs."""
        return results[0] if len(results) == 1 else results

    def _trace(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_graph:
            return call_own(self, trace, args, kwargs)
        if self._kcc.stored is None and not self.layers:
            return args[0]
        return self.pack(call_lowered(trace.spec_of(self), trace, args, kwargs))

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        if index is not None:
            return self.layers[index]
        for layer in self.layers:
            if layer.name == name:
                return layer
        raise ValueError(f"no such layer: {name}")


for _name in (
    *("compile", "summary", "fit", "fit_generator", "evaluate", "evaluate_generator", "predict"),
    *("predict_generator", "predict_classes", "predict_proba", "predict_on_batch", "export"),
    *("train_on_batch", "test_on_batch", "save", "save_weights", "load_weights", "to_json"),
    *("to_yaml", "reset_states", "reset_metrics", "_make_predict_function"),
):
    setattr(Model, _name, _inert(_name))


class Wrapper(Layer):
    def __init__(self, layer: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = layer

    def build(self, input_shape: Any = None, *others: Any, **named: Any) -> None:
        if input_shape is not None and not self.layer.built:
            self.layer.build(input_shape)
            self.layer.built = True
        super().build(input_shape)


class StoredGraph(Model):
    """A Sequential or functional model that the config of a user's layer holds."""

    is_graph = True

    def __init__(self, entry: dict[str, Any]) -> None:
        super().__init__(name=entry["config"].get("name"))
        self._kcc.stored = entry
        self._kcc.trainable = bool(entry["config"].get("trainable", True))

    def entry(self) -> dict[str, Any]:
        return {**(self._kcc.stored or {}), "object_id": self.object_id}


class Lambda(Layer):
    """One that the source makes, and whose function is therefore at hand."""

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        vars(self).update(function=function, mask=mask, arguments=arguments or {})
        self.supports_masking = mask is not None

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        state = vars(self)
        function, keywords = state["function"], dict(state["arguments"])
        require_known(function, f"the function of {self.name!r}")
        parameters = inspect.signature(function).parameters
        if "mask" in parameters:
            keywords["mask"] = mask
        if "training" in parameters and not current().dialect.standalone:
            keywords["training"] = training
            current().acts_in_training("a function that acts differently in training")
        return function(inputs, **keywords)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        own = vars(self)["mask"]
        return own(inputs, mask) if callable(own) else own
