"""Gives the front end the user's classes and functions in place of the names in a file."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from kcc.compiler.errors import InternalError, UnsupportedError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.keras.dialects.semantics import ALWAYS_BUILT_IN
from kcc.compiler.keras.functions.reductions import EPSILON
from kcc.compiler.keras.functions.stored_values import restored
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS, Lowering
from kcc.compiler.keras.source import storage
from kcc.compiler.keras.source.lambda_globals import LambdaGlobals
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins import layer as standins
from kcc.compiler.keras.source.standins import modules
from kcc.compiler.keras.source.standins.builtin import ACTIVATION_KEYS, BuiltIn
from kcc.compiler.keras.source.standins.functions import (
    Function,
    function_name,
    is_keras_activation,
)
from kcc.compiler.keras.source.standins.serialization import instantiate, users_class
from kcc.compiler.keras.source.standins.session import Session, current, object_of
from kcc.compiler.keras.source.subclassed import as_model, saves_only_defaults
from kcc.compiler.keras.source.tracing import lower_traced, refusal_for
from kcc.compiler.keras.stored import Dialect, StoredModel

_TRACED = Lowering(lower_traced, keeps_mask=False)
_NOT_AT_INFERENCE = ("initializer", "regularizer", "constraint", "seed", "name", "trainable")
_OWN = "own>"
"""Before a class's name, it keeps all that kcc knows of a built-in namesake from applying."""


class _Failed(standins.Layer):
    """Stands for a layer that could not be made, so that it is refused like any other."""

    def __init__(self, error: Exception, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._error = error
        self._kcc.input_shape = [None, 1]  # a whole model fails whatever its input is

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise self._error


class OwnCode(Session):
    """Classes and functions come from `custom_objects`, and then from `program` if that is set.

    `extras` are further stand-ins, by their bare name in `keras` or by their whole path.
    """

    def __init__(self, dialect: Dialect, extras: Mapping[str, Any] | None = None) -> None:
        super().__init__(dialect)
        self.extras.update(extras or {})
        self.program: Any = None

    stand_in_for = staticmethod(modules.stand_in_for)

    def find(self, *names: str) -> Any:
        if self.program is None:
            return super().find(*names)
        defined = self.program.definitions()
        self.program.start()
        if (registered := super().find(*names)) is not None:
            return registered
        bare = [name.rpartition(">")[2] for name in names]
        return next((self.program.lookup(name) for name in bare if name in defined), None)

    def warn_of_settings(self, graph: Graph) -> None:
        if require_known(self.epsilon, "Keras's epsilon") != EPSILON:
            graph.warn(
                f"Keras's epsilon is set to {self.epsilon}. kcc gives that to your own code, but "
                f"computes Keras's layers and functions, and saved Lambdas, with {EPSILON}"
            )
        if self.wide_constants.warning:
            graph.warn(self.wide_constants.warning)
        if self.patched:
            graph.warn(
                f"the source replaces {', '.join(dict.fromkeys(self.patched))}, but kcc computes "
                "Keras's own layers, and saved Lambdas, without that change. If they depend on "
                "it, use a layer of your own there; --verify-with would tell"
            )

    def with_root(self, stored: StoredModel) -> StoredModel:
        """Takes a subclassed model from the source's `model`, if its config cannot restore it."""
        entry = stored.config
        with self.active():
            cls = users_class(entry) if _is_entry(entry) else None
            if not isinstance(cls, type) or "layers" in entry["config"]:
                return stored
            if not saves_only_defaults(cls, entry) and not _fails(cls, entry):
                return stored
            try:
                model = self.program.lookup("model") if self.program else None
            except KeyError:
                return stored
            if not isinstance(model, standins.Model) or type(model) is not cls:
                return stored
            return replace(stored, config={**entry, **model.entry()})

    def resolve(self, parser: Parser, entry: dict[str, Any]) -> dict[str, Any]:
        layer = object_of(entry)
        if layer is None or layer._kcc.stored is not None:
            found = self._from_file(parser, entry)
            if isinstance(found, dict):
                return found
            layer, entry = found, found.entry()
        if layer.is_traced and not isinstance(layer, BuiltIn):
            return {**entry, "class_name": _OWN + type(layer).__name__}
        return entry

    def complete(self, spec: LayerSpec, given: dict[str, Any], resolved: dict[str, Any]) -> None:
        layer = spec.instance = object_of(resolved)
        is_own = object_of(given) is not None and (
            layer.is_traced or standins.is_users(type(layer))
        )
        spec.stored_class = type(layer).__name__ if is_own else given["class_name"]
        if layer is not None and not layer._kcc.is_named:
            spec.serial = int(layer.object_id)
        if layer is not None and layer.is_graph:
            _expect_plain_graph(type(layer))
        if layer is None or not layer.is_traced:
            return
        if isinstance(layer, BuiltIn):
            spec.base = replace(spec)
        spec.traced, spec.lowering, spec.takes_objects = True, _TRACED, False
        if spec.parent and spec.parent.class_name in ("RNN", "StackedRNNCells"):
            spec.config = spec.config | _cell_settings(layer)
        elif spec.parent and spec.parent.class_name == "Bidirectional" and not spec.base:
            spec.config = spec.config | _direction_settings(layer)

    def handle_of(self, entry: dict[str, Any]) -> int | None:
        return None if object_of(entry) is None else entry["object_id"]

    def globals_for(self, layer: Layer, filename: str) -> Mapping[str, object]:
        if self.program is None:
            return layer.parser.options.defines
        return LambdaGlobals(partial(self.program.lookup, written_in=filename), layer)

    as_model = staticmethod(as_model)
    settle = staticmethod(storage.settle)

    def _from_file(self, parser: Parser, entry: dict[str, Any]) -> Any:
        """A layer of the user's, or else the entry with the user's functions in it."""
        config, name = entry["config"], entry["class_name"]
        if name.rpartition(">")[2] in PLUGIN_LOWERINGS or name in PLUGIN_LOWERINGS:
            return entry
        common = {"name": config.get("name"), "trainable": config.get("trainable", True)}
        try:
            if name == "Lambda":
                return self._named_lambda(parser, config, common) or entry
            cls = users_class(entry)
            if cls is None:
                return {**entry, "config": config | self._activations(parser, entry)}
            if isinstance(cls, type) and (kind := self._saved_graph(cls, config)):
                _expect_plain_graph(cls)
                return {**entry, "class_name": kind}
            if isinstance(cls, type) and saves_only_defaults(cls, entry):
                raise UnsupportedError(
                    f"{cls.__name__} has no get_config(), so Keras saved the defaults of its "
                    "constructor in place of the arguments; give the call with --build"
                )
            layer = instantiate(cls, entry)
            parser.warnings += _lost_arguments(cls, config) + layer._kcc.warnings
            return layer
        except InternalError:
            raise
        except Exception as error:
            shape = config.get("batch_input_shape")
            return _Failed(refusal_for(error), batch_input_shape=shape, **common)

    def _saved_graph(self, cls: type, config: dict[str, Any]) -> str:
        """The kind of model whose whole graph the config holds, so that no code is needed."""
        if "layers" not in config or not issubclass(cls, standins.Model):
            return ""
        if "input_layers" in config:
            return "Functional"
        return "Sequential" if self.extras.get("Sequential") in cls.__mro__ else ""

    def _named_lambda(self, parser: Parser, config: dict[str, Any], common: dict[str, Any]) -> Any:
        stored = config.get("function")
        by_name = config.get("function_type") == "function" or (
            isinstance(stored, dict) and stored.get("class_name") == "function"
        )
        names, is_keras = function_name(stored)
        if not by_name or is_keras:
            return None
        function = self.find(*names)
        if function is None and names and (function := self._imported(names[0])):
            parser.warnings.append(
                f"the file has only the name of the function of {common['name']!r}; kcc takes "
                f"{function}, which the source imports under that name"
            )
        if function is None or config.get("mask") is not None:
            return None
        arguments = restored(config.get("arguments") or {})
        shape = config.get("batch_input_shape")
        return standins.Lambda(function, arguments=arguments, batch_input_shape=shape, **common)

    def _imported(self, name: str) -> Function | None:
        """One of Keras's functions that the source has as a global."""
        try:
            found = self.program and self.program.lookup(name)
        except KeyError:
            return None
        return found if isinstance(found, Function) else None

    def _activations(self, parser: Parser, entry: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for key in ACTIVATION_KEYS:
            given = entry["config"].get(key)
            names, is_keras = function_name(given)
            if given is None or is_keras or any(name in PLUGIN_LOWERINGS for name in names):
                continue
            function = self.find(*names)
            if isinstance(function, type) or not callable(function):
                continue
            is_ambiguous = is_keras is None and is_keras_activation(names[0])
            if not is_ambiguous or self._means_own(parser, entry, names[0]):
                found[key] = standins.Lambda(function, name=key).entry()
        return found

    def _means_own(self, parser: Parser, entry: dict[str, Any], name: str) -> bool:
        """Whether a bare name is the user's function, where Keras has one of that name too."""
        if self.dialect.version >= (3,) and entry.get("module"):
            return False  # this format would have said so
        if self.program is None or name in self.custom_objects:
            return True
        as_value, as_text = self.program.mentions(name)
        if not as_value and (as_text or name in ALWAYS_BUILT_IN):
            return False  # a helper for something else, such as a softmax in NumPy
        warning = (
            f"the file does not say whether the activation {name!r} is Keras's or the source's "
            "function of that name; kcc takes the source's everywhere. --build would tell"
        )
        if (as_text or not as_value) and warning not in parser.warnings:
            parser.warnings.append(warning)
        return True


def _cell_settings(cell: Any) -> dict[str, Any]:
    """What the lowering of an RNN reads of a user's cell."""

    def start(x: Any) -> Any:
        older = {"inputs": None, "dtype": cell.dtype} if current().dialect.version < (3,) else {}
        return cell.get_initial_state(batch_size=x.shape[0], **older)

    settings = {"state_size": getattr(cell, "state_size", None)}
    if standins.overrides(cell, "get_initial_state") and not current().dialect.standalone:
        settings["start"] = standins.Lambda(start, name="start").entry()
    return settings


def _direction_settings(layer: Any) -> dict[str, Any]:
    """What Bidirectional reads of a user's layer. It also decides what masked steps give."""
    sequences = bool(getattr(layer, "return_sequences", False))
    if getattr(layer, "zero_output_for_mask", None) is not None:
        layer.zero_output_for_mask = sequences
    return {"return_sequences": sequences}


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("config"), dict)


def _fails(cls: type, entry: dict[str, Any]) -> bool:
    try:
        instantiate(cls, entry)
    except Exception:
        return True
    return False


def _expect_plain_graph(cls: type) -> None:
    for base in filter(standins.is_users, cls.__mro__[:-1]):
        for method in ("call", "__call__", "predict_step"):
            if method in vars(base):
                raise UnsupportedError(
                    f"{cls.__name__} is a functional model with its own {method}(), which kcc "
                    "does not follow; move that code into a layer"
                )


def _lost_arguments(cls: Any, config: dict[str, Any]) -> list[str]:
    """Warns of the constructor's parameters that the config lacks."""
    if not isinstance(cls.__init__, FunctionType) or not standins.is_users(cls):
        return []
    if not standins.overrides(cls.__new__(cls), "__init__"):
        return []
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    lost = [p.name for p in parameters if p.default is not p.empty and p.name not in config]
    lost = [name for name in lost if not name.endswith(_NOT_AT_INFERENCE)]
    if not lost or standins.overrides(cls.__new__(cls), "from_config"):
        return []
    owner = f"{cls.__name__} {config['name']!r}" if config.get("name") else cls.__name__
    return [
        f"the config of {owner} lacks {', '.join(map(repr, lost))}; "
        "kcc takes the constructor's default, as Keras would. If another value was passed, "
        "give the model with --build"
    ]
