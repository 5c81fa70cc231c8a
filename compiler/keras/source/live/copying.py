"""Copies the user's functions, classes and data, with stand-ins in place of the real Keras.

A copied function has the same bytecode, but globals of its own. What it reads is copied when it
first reads it, and so whatever it changes is a copy.
"""

from __future__ import annotations

import argparse
import enum
import sys
from collections import ChainMap, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from importlib.util import resolve_name
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic

import numpy as np

from kcc.compiler.keras.model import is_keras_module
from kcc.compiler.keras.source.live.frameworks import has_stand_in, stand_in_of
from kcc.compiler.keras.source.script import library
from kcc.compiler.keras.source.script.locations import HOOKS
from kcc.compiler.keras.source.script.unknown import Unknown
from kcc.compiler.keras.source.standins.modules import stand_in_for
from kcc.compiler.keras.source.standins.tensor import Tensor
from kcc.compiler.keras.source.standins.types import ElementType, TensorShape

_IMMUTABLE = (type(None), int, float, complex, str, bytes, range, slice, enum.Enum, np.generic)
_OF_THE_CLASS_ITSELF = ("__dict__", "__weakref__", "__slots__", "__init_subclass__", "_abc_impl")


class _Globals(dict[str, Any]):
    def __init__(self, copier: Copier, real: dict[str, Any]) -> None:
        builtins = library.own_builtins(False) | {"__import__": copier.imported}
        names = {key: real.get(key) for key in ("__name__", "__package__")}
        super().__init__(names | {HOOKS: None, "__builtins__": builtins})
        self._copier, self._real = copier, ChainMap(dict(copier.defines), real)

    def __missing__(self, name: str) -> Any:
        self[name] = self._copier.copy(self._real[name])
        return self[name]


class Copier:
    def __init__(self, defines: Mapping[str, object]) -> None:
        self.defines = defines
        """They take the place of globals."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        """By `id`, each with its original, which thereby keeps that `id`."""
        self._globals: dict[int, _Globals] = {}

    def copy(self, value: Any) -> Any:
        """What cannot be copied is unknown, which is an error only if the model needs it."""
        if isinstance(value, _IMMUTABLE) or value is Ellipsis:
            return value
        if id(value) not in self._copies:
            try:
                self.remember(value, self.make(value))
            except (TypeError, AttributeError, ValueError) as error:
                self.remember(value, Unknown(f"a {type(value).__name__} ({error})"))
        return self._copies[id(value)][1]

    def remember(self, value: Any, made: Any) -> Any:
        """Call this before copying the parts of a value that they may refer back to."""
        self._copies[id(value)] = value, made
        return made

    def make(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self.twin(value) if is_users(value.__module__) else _of_library(value)
        if isinstance(value, list | tuple | dict | set | deque):
            return self._container(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return _bound(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, partial):
            return partial(*self.copy((value.func, *value.args)), **self.copy(value.keywords))
        if isinstance(value, property):
            return property(*self.copy((value.fget, value.fset, value.fdel)))
        if isinstance(value, cached_property):
            return property(self.copy(value.func))
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.copy(value.__func__))
        return self._object(value)

    def twin(self, cls: type) -> type:
        """A class with the same members, whose bases are twins or stand-ins."""
        bases = [self.base(base) for base in cls.__bases__ if base not in (object, Generic)]
        kept = tuple(dict.fromkeys(base for base in bases if isinstance(base, type)))
        twin: type = self.remember(cls, type(cls.__name__, kept, {"__module__": cls.__module__}))
        for name, member in vars(cls).items():
            if name not in (*_OF_THE_CLASS_ITSELF, *getattr(cls, "__slots__", ())):
                setattr(twin, name, self.copy(member))
        return twin

    def base(self, cls: type) -> Any:
        return self.copy(cls)

    def imported(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """`__import__`. A model that has run has imported what it needs."""
        if name.startswith("numpy.") and isinstance(fromlist, list):
            return __import__(name)  # NumPy's C code imports through its caller's builtins.
        name = resolve_name("." * level + name, globals["__package__"]) if level else name
        name = name if fromlist else name.partition(".")[0]
        if has_stand_in(name):
            return stand_in_for(name)
        return self.copy(sys.modules[name]) if name in sys.modules else Unknown(name)

    def _module(self, module: ModuleType) -> Any:
        if has_stand_in(module.__name__):
            return stand_in_of(module)
        if is_users(module.__name__):
            return library.View(module.__name__, lambda name: self.copy(getattr(module, name)))
        top, *rest = module.__name__.split(".")
        found = library.top_module(top, [], lambda default, name: default)
        for name in rest if found is not None else ():
            found = getattr(found, name)
        return Unknown(module.__name__) if found is None else found

    def _container(self, value: Any) -> Any:
        """Keras's tracking containers become plain ones."""
        if isinstance(value, tuple):
            items = [self.copy(item) for item in value]
            return getattr(value, "_make", tuple)(items)
        if isinstance(value, set):
            return {self.copy(item) for item in value}
        if is_users(type(value).__module__):
            made = self._object(value)
        elif is_keras_module(type(value).__module__):
            made = self.remember(value, {} if isinstance(value, dict) else [])
        else:
            made = self.remember(value, copy(value))
            made.clear()
        if isinstance(value, dict):
            made.update({self.copy(key): self.copy(item) for key, item in value.items()})
        else:
            made.extend([self.copy(item) for item in value])
        return made

    def _function(self, function: FunctionType) -> Any:
        real = function.__globals__
        if not is_users(real.get("__name__")):
            return _of_library(function, real.get("__name__"))
        if id(real) not in self._globals:
            self._globals[id(real)] = _Globals(self, real)
        cells = tuple(CellType() for _ in function.__closure__ or ())
        made = FunctionType(function.__code__, self._globals[id(real)], closure=cells)
        self.remember(function, made)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                cell.cell_contents = self.copy(original.cell_contents)
        made.__defaults__ = self.copy(function.__defaults__)
        made.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(made).update(self.copy(vars(function)))
        return made

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray):
            return value.copy()
        if is_keras_module(kind.__module__):
            return self._keras_object(value)
        if hasattr(kind, "cache_info"):  # functools.cache
            return self.copy(value.__wrapped__)
        if not is_users(kind.__module__) and kind not in (SimpleNamespace, argparse.Namespace):
            owner = getattr(value, "__self__", None)
            is_bound = owner is not None and not isinstance(owner, ModuleType | type)
            if is_bound:
                return getattr(self.copy(owner), value.__name__)
            return _of_library(value, getattr(value, "__module__", None) or kind.__module__)
        twin = self.copy(kind) if is_users(kind.__module__) else SimpleNamespace
        made = self.remember(value, twin.__new__(twin))
        slots = [name for cls in kind.__mro__ for name in vars(cls).get("__slots__", ())]
        state = {name: getattr(value, name) for name in slots if hasattr(value, name)}
        if not state and not hasattr(value, "__dict__"):
            raise TypeError("its state is not in Python")
        state |= getattr(value, "__dict__", {})
        vars(made).update({name: self.copy(item) for name, item in state.items()})
        return made

    def _keras_object(self, value: Any) -> Any:
        name = type(value).__name__
        if name == "DType":
            return ElementType(value.name)
        if name == "TensorShape":
            return TensorShape(value.as_list())
        if name == "SeedGenerator":  # whatever draws from it is refused as random
            return object()
        if name == "EagerTensor":
            return Tensor(np.array(value))
        if hasattr(type(value), "python_function"):  # tf.function
            return self.copy(value.python_function)
        return Unknown(f"Keras's {name}")


def _bound(function: Any, receiver: Any) -> Any:
    return function if isinstance(function, Unknown) else MethodType(function, receiver)


def is_users(module: Any) -> bool:
    """Whether a module's code is followed: all but NumPy's, Python's and what has stand-ins."""
    top = str(module).partition(".")[0]
    is_library = top in sys.stdlib_module_names and top != "__main__"
    return not (is_library or top == "numpy" or has_stand_in(top))


def _of_library(thing: Any, module: Any = None) -> Any:
    """What only computes stays as it is. A random generator, a file or a clock is unknown."""
    parts = str(module or thing.__module__).lstrip("_").split(".")
    if has_stand_in(parts[0]):
        return stand_in_of(thing)
    is_pure = parts[0] in (*library.PURE, "builtins", "numpy") and "random" not in parts
    return thing if is_pure else Unknown(".".join(parts))
