"""What all the modules of one program share while they run."""

import copy
import random
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kcc.compiler.keras.source.script.files import SourceFile
from kcc.compiler.keras.source.script.library import HasEveryName
from kcc.compiler.keras.source.script.turns import Turns
from kcc.compiler.keras.source.script.unknown import Origin, Unknown, UnknownError

GENERATORS = random.Random | np.random.RandomState | np.random.Generator


class State:
    def __init__(self, defines: Mapping[str, object], denies: bool) -> None:
        self.defines = defines
        self.denies = denies
        """Whether the answer to each probe is no."""
        self.namespaces: dict[SourceFile, dict[str, Any]] = {}
        self.spoiled: dict[int, tuple[object, Unknown]] = {}
        """By their ids, the objects that a skipped statement would have changed."""
        self.unsettled: Origin | None = None
        """Why a setting that bears on every layer is not known."""
        self.probes: dict[str, None] = {}
        """The places where the code has asked whether Keras has something."""
        self.reloads: dict[str, None] = {}
        """The places where a loaded model was taken for the one that the script had built."""
        self.turns = Turns()
        self._given: dict[int, object] = {}

    def given(self, name: str) -> object:
        """The value of a `--define`, as a copy that the script may change."""
        value = copy.deepcopy(self.defines[name])
        self._given[id(value)] = value
        return value

    def spoil(self, value: Any, origin: Origin, with_items: bool = False) -> None:
        """Makes an object unknown under all its names, and to whatever holds it."""
        if id(value) in self.spoiled or id(value) in self._given:
            return
        if with_items and isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self.spoil(item, origin, with_items)
        unknown = Unknown(origin)
        if isinstance(value, list | deque):
            value.append(unknown)
        elif isinstance(value, dict):
            value.update(dict.fromkeys(value, unknown))
        elif isinstance(value, Unknown | FunctionType):
            return
        elif isinstance(value, ModuleType | type | HasEveryName):
            if not with_items:
                return  # `layers.add` is a function in it, and no method that changes it.
        elif hasattr(value, "__dict__"):
            with suppress(TypeError):
                object.__setattr__(value, "__class__", _refusing(type(value), origin))
        elif not isinstance(value, set | np.ndarray | GENERATORS):
            return
        self.spoiled[id(value)] = value, unknown


def _refusing(cls: type, origin: Origin) -> type:
    def refuse(self: object, name: str) -> type:
        if name == "__class__":
            return cls
        raise UnknownError(origin)

    return type(cls.__name__, (cls,), {"__getattribute__": refuse, "__slots__": ()})
