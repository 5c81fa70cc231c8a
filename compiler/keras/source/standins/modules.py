"""The modules `keras` and `tensorflow`, under every path that they have had."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.layers import all_lowerings
from kcc.compiler.keras.model import leaves, map_leaves
from kcc.compiler.keras.source.script.library import HasEveryName, signature
from kcc.compiler.keras.source.script.locations import current_location
from kcc.compiler.keras.source.script.unknown import Origin, Unknown, foreign_layer, is_symbolic
from kcc.compiler.keras.source.standins import parameters, serialization
from kcc.compiler.keras.source.standins.builtin import builtin_class
from kcc.compiler.keras.source.standins.functions import (
    Function,
    get_activation,
    is_keras_activation,
    keras_activation,
)
from kcc.compiler.keras.source.standins.layer import Lambda, Layer, Model, Wrapper
from kcc.compiler.keras.source.standins.libraries import library_module
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.signatures import class_name_of, is_layer_class
from kcc.compiler.keras.source.standins.tensor import Tensor, plain
from kcc.compiler.keras.source.standins.tensor_array import TensorArray
from kcc.compiler.keras.source.standins.types import ElementType, TensorShape
from kcc.compiler.keras.source.standins.variables import (
    Initializer,
    UnsavedVariable,
    Variable,
    backend_filled,
    backend_variable,
)

_ROOTS = {"keras": "keras", "tf_keras": "keras", "keras_core": "keras", "tensorflow": "tf"}
_SAME_MODULE = (
    "keras.api.keras",
    "keras.api._v2.keras",
    "tf.contrib.keras",
    "K.tensorflow_backend",
)
_TYPES = {"bool", "string", "bfloat16", "complex64", "complex128"}
_TYPES |= {f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)}
_FORMATS = {"th": "channels_first", "tf": "channels_last"}
_MERGES = ("add", "subtract", "multiply", "average", "maximum", "minimum", "concatenate", "dot")
# Nothing in these decides what a model computes.
_FOR_TRAINING = {"optimizers", "losses", "metrics", "callbacks", "regularizers", "constraints"}
_LOSSES = ("entropy", "_loss", "_cost", "psnr", "ssim")
_CHECKS = ("tf.debugging.assert", "tf.assert", "tf.Assert", "tf.print", "tf.summary.")


class Bystander:
    """The base of a class that is no layer, such as a callback or a loss."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Unknown(f"a call of {type(self).__name__}")

    update_state = result = __call__


class Name(Function, HasEveryName):
    """A module or anything in it that has no stand-in of its own, which its use then decides."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _exported(self._path)
        if name == "__version__":
            return _version(self._path)
        if name.startswith("__"):
            raise AttributeError(name)
        return resolve(f"{self._path}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        """The user's code finds its replacement under every path. Keras's own code does not."""
        if name in ("_path", "__name__"):
            super().__setattr__(name, value)
            return
        path, session = f"{self._path}.{name}", current()
        old = resolve(path)
        is_same = old is value or (isinstance(old, Name) and isinstance(value, Name))
        if isinstance(old, Function) and _computes(path) and not is_same:
            session.patched.append(path)
        session.extras[table.canonical(path)[0]] = value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_loss = any(word in self.__name__ for word in _LOSSES) and not self._is_function()
        if is_loss or _FOR_TRAINING.intersection(self._path.split(".")):
            return Unknown(self._path)
        if ".applications." in self._path and self.__name__[0].isupper():
            return foreign_layer(Origin(self._path, current_location()))
        return super().__call__(*args, **kwargs)

    def __bool__(self) -> bool:
        return True if self._is_function() else bool(Unknown(self._path))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Name):
            return table.canonical(self._path) == table.canonical(other._path)
        return False if self._is_function() else bool(Unknown(self._path))

    def __hash__(self) -> int:
        return hash(table.canonical(self._path))

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        if ".layers." in self._path:
            raise UnsupportedError(f"a class derives from {self._path}, which kcc does not know")
        return (Bystander,)

    def _is_function(self) -> bool:
        return _computes(self._path)


def _computes(path: str) -> bool:
    return table.canonical(path)[0] in table.FUNCTIONS


def stand_in_for(import_path: str) -> object | None:
    root, dot, rest = import_path.partition(".")
    return Name(_ROOTS[root] + dot + rest) if root in _ROOTS else library_module(import_path)


def resolve(path: str) -> Any:
    table.load()
    short = table.canonical(path)[0]
    for alias in _SAME_MODULE:
        if f"{short}.".startswith(f"{alias}."):
            main = "keras.backend" if alias.startswith("K.") else "keras"
            return resolve(main + short.removeprefix(alias))
    *modules, name = short.split(".")
    is_keras = modules[0] != "tf"
    extras = current().extras
    if short in extras:
        return extras[short]
    if short == "tf.Variable" and current().dialect.version >= (3,):
        return UnsavedVariable
    if short in _BY_PATH:
        return _BY_PATH[short]
    if modules == ["activations"] and is_keras_activation(name):
        return keras_activation(name)
    if short in table.CONSTANTS:
        return table.CONSTANTS[short]
    if short.startswith(_CHECKS) and name != "summary":
        return _nothing
    if name in _TYPES and modules == ["tf"]:
        return ElementType(name)
    if "initializers" in modules or "initializations" in modules or name.endswith("_initializer"):
        return _get_initializer if name in ("get", "deserialize", "serialize") else Initializer
    if modules[0] == "keras" and not _FOR_TRAINING.intersection(modules):
        if name in extras:
            return extras[name]
        if name in _BY_NAME:
            return _BY_NAME[name]
        if is_layer_class(name):
            return builtin_class(class_name_of(name))
        if name in _MERGES and "layers" in modules:
            return _merge_function(name)
    if is_keras and name in _SETTINGS and modules[-1] in ("K", "config", "common"):
        return _SETTINGS[name]
    return Name(path)


def _exported(path: str) -> list[str]:
    """What `from ... import *` gives."""
    table.load()
    prefix = table.canonical(f"{path}.")[0]
    if "layers" in prefix.split("."):
        classes = [name for name in (*all_lowerings(), *parameters.ALIASES) if is_layer_class(name)]
        extras = [name for name in ("Input", "InputLayer", "merge") if name in current().extras]
        return [*filter(str.isidentifier, classes), *_MERGES, *extras, "Layer", "InputSpec"]
    if prefix in ("keras.", "keras.models."):
        modules = ["layers", "models", "backend", "activations"] * (prefix == "keras.")
        return ["Model", "Sequential", "Input", "load_model", *modules]
    known = [name for name in (*table.FUNCTIONS, *_BY_PATH) if name.startswith(prefix)]
    return [name for full in known if (name := full.removeprefix(prefix)).isidentifier()]


def _version(path: str) -> Any:
    version = current().dialect.version
    if path == "tf" and not (2, 5) <= version < (3,):
        return Unknown("the version of TensorFlow")
    return ".".join(map(str, (*version, 0, 0)[:3]))


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _scope(*args: Any, **kwargs: Any) -> Any:
    return contextlib.nullcontext()


def _as_it_is(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A decorator that changes only how a function is run."""
    return _as_it_is if function is None else function


def _without_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def forward(*args: Any, **kwargs: Any) -> Any:
        current().acts_in_training("a gradient of its own")
        return function(*args, **kwargs)[0]

    return forward


def _normalize_tuple(value: Any, count: int, *args: Any, **kwargs: Any) -> tuple[int, ...]:
    return (value,) * count if isinstance(value, int) else tuple(value)


def _has_arg(function: Any, name: str, accept_all: bool = False) -> bool:
    parameters = signature(function).parameters.values()
    return any(p.name == name or (accept_all and p.kind is p.VAR_KEYWORD) for p in parameters)


def _get_initializer(identifier: Any = None, *args: Any, **kwargs: Any) -> Any:
    return Initializer()


def _merge_function(name: str) -> Callable[..., Any]:
    return lambda inputs, *args, **kwargs: builtin_class(name.title())(*args, **kwargs)(inputs)


@contextlib.contextmanager
def _custom_object_scope(*dictionaries: dict[str, Any]) -> Iterator[None]:
    session = current()
    outer = {k: x for k, x in session.custom_objects.items() if k not in session.out_of_scope}
    given = {name: x for objects in dictionaries for name, x in dict(objects).items()}
    session.custom_objects.update(given)
    session.out_of_scope -= given.keys()
    try:
        yield
    finally:
        session.custom_objects.update(outer)
        session.out_of_scope |= given.keys() - outer.keys()


def _custom_objects() -> dict[str, Any]:
    """The registry, which has nothing of a scope that has ended."""
    session = current()
    while session.out_of_scope:
        session.custom_objects.pop(session.out_of_scope.pop(), None)
    return session.custom_objects


def _clear_session(*args: Any, **kwargs: Any) -> None:
    current().reset_names()


def _learning_phase() -> int:
    current().acts_in_training("code that asks for the learning phase")
    return 0


def _set_image_format(name: str) -> None:
    current().image_format = _FORMATS.get(name, name)


def _image_format() -> Any:
    session = current()
    if session.image_format is None and session.dialect.version < (2,):
        return Unknown("the machine's order of image axes (give --dim-ordering th or tf)")
    return session.image_format or "channels_last"


def _data_format(given: str | None) -> Any:
    return _image_format() if given is None else given.lower()


def _dim_ordering() -> Any:
    found = _image_format()
    return found if isinstance(found, Unknown) else "th" if found == "channels_first" else "tf"


def _map_structure(function: Callable[..., Any], structure: Any) -> Any:
    return map_leaves(function, plain(structure))


def _value_of(x: Any) -> Any:
    is_computed = isinstance(x, Tensor) and not isinstance(x, Variable)
    return x.numpy() if is_computed else Unknown("the value of a weight or a setting")


def _is_eager() -> bool:
    """`predict` runs a call as a graph, and the rest of a script runs eagerly."""
    return current().calling is None


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) or is_symbolic(x)


_SETTINGS: dict[str, Any] = {
    "backend": lambda: current().dialect.backend,
    "normalize_data_format": _data_format,
    "epsilon": lambda: current().epsilon,
    "set_epsilon": lambda value: setattr(current(), "epsilon", value),
    "learning_phase": _learning_phase,
    "image_data_format": _image_format,
    "image_dim_ordering": _dim_ordering,
    **dict.fromkeys(("set_image_data_format", "set_image_dim_ordering"), _set_image_format),
    "clear_session": _clear_session,
    **dict.fromkeys(("set_session", "set_learning_phase", "set_value"), _nothing),
}
_BY_NAME: dict[str, Any] = {
    **dict.fromkeys(("Layer", "AbstractRNNCell"), Layer),
    "Model": Model,
    "Lambda": Lambda,
    "Variable": Variable,
    "KerasTensor": Tensor,
    "Wrapper": Wrapper,
    "shape_type_conversion": _as_it_is,
    "has_arg": _has_arg,
    "normalize_tuple": _normalize_tuple,
    "normalize_data_format": _data_format,
    "InputSpec": lambda dtype=None, shape=None, **rest: SimpleNamespace(shape=shape, **rest),
    "clear_session": _clear_session,
    "SeedGenerator": Bystander,
    "register_keras_serializable": serialization.register,
    "get_custom_objects": _custom_objects,
    **dict.fromkeys(("custom_object_scope", "CustomObjectScope"), _custom_object_scope),
    **dict.fromkeys(("deserialize", "deserialize_keras_object"), serialization.deserialize),
    **dict.fromkeys(("serialize", "serialize_keras_object"), serialization.serialize),
}
_BY_PATH: dict[str, Any] = {
    **dict.fromkeys(("activations.get", "activations.deserialize"), get_activation),
    "activations.serialize": serialization.serialize,
    "tf.Variable": Variable,
    "K.variable": backend_variable,
    **{path: partial(backend_filled, path) for path in ("K.zeros", "K.ones")},
    **dict.fromkeys(("tf.custom_gradient", "ops.custom_gradient"), _without_gradient),
    "tf.Tensor": Tensor,
    "tf.TensorArray": TensorArray,
    **dict.fromkeys(("K.eval", "K.get_value", "ops.convert_to_numpy"), _value_of),
    "tf.TensorShape": TensorShape,
    **dict.fromkeys(("tf.as_dtype", "K.standardize_dtype"), ElementType),
    "tf.executing_eagerly": _is_eager,
    "tf.python.eager.context.executing_eagerly": _is_eager,
    **dict.fromkeys(("tf.is_tensor", "ops.is_tensor", "K.is_tensor"), _is_tensor),
    **dict.fromkeys(("tf.function", "tf.recompute_grad", "keras.remat"), _as_it_is),
    "tf.autograph.experimental.do_not_convert": _as_it_is,
    **dict.fromkeys(("tf.name_scope", "tf.variable_scope", "K.name_scope"), _scope),
    **dict.fromkeys(("keras.name_scope", "tf.device", "tf.control_dependencies"), _scope),
    **dict.fromkeys(("tf.nest.flatten", "keras.tree.flatten"), lambda x: list(leaves(plain(x)))),
    **dict.fromkeys(("tf.nest.map_structure", "keras.tree.map_structure"), _map_structure),
}
