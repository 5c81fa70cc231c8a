"""Which weights and sub-layers a layer has, and in what order, as each Keras finds them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from kcc.compiler.keras.model import Names
from kcc.compiler.keras.source.standins.session import Handle, current
from kcc.compiler.keras.source.standins.variables import (
    UnsavedVariable,
    Variable,
    tracks_attributes,
)


@dataclass
class State:
    """What kcc keeps of a layer, apart from the attributes that the user's code may set."""

    handle: Handle
    name: str = ""
    is_named: bool = False
    trainable: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    """The keywords that any layer takes, such as `input_shape`."""
    variables: list[Variable] = field(default_factory=list)
    assigned: list[Any] = field(default_factory=list)
    """Sub-layers in the order of tracking; before Keras 3, the containers of them too."""
    names: Names = field(default_factory=Names)
    has_input_shape: bool = False
    """Whether its arguments declare one, even if only the data knows it."""
    input_shape: Any = None
    """What the code has built or called it with, outside a trace."""
    built_after: int = 0
    """How many weights of its own it had when its base class was built."""
    class_name: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    """These two are a built-in layer's."""
    sets_masking: bool = False
    """Whether the user's code has set a built-in layer's `supports_masking`."""
    replaced: list[str] = field(default_factory=list)
    """The weights and parts of a built-in layer that the user's code has put others in place of."""
    nodes: list[Any] = field(default_factory=list)
    """Its calls in functional models."""
    stored: dict[str, Any] | None = None
    """The file's entry, if it was made from one."""
    warnings: list[str] = field(default_factory=list)


class Trackable:
    _kcc: State

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        vars(made)["_kcc"] = State(current().handle(made))
        return made

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        made = memo[id(self)] = type(self).__new__(type(self))
        handle = made._kcc.handle
        vars(made).update(copy.deepcopy(vars(self), memo))
        made._kcc.handle = handle
        return made

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(getattr(type(self), name, None), property):
            if current().dialect.in_tensorflow:
                _release(self, name, value)
            value = _track(self, value)
        super().__setattr__(name, value)


def own(layer: Trackable, variable: Variable) -> None:
    if variable.owner is None and not isinstance(variable, UnsavedVariable):
        variable.owner = layer
        variable.key = layer._kcc.names.claim(variable.name.replace("/", "_"))
        layer._kcc.variables.append(variable)


def attributes(layer: Trackable) -> dict[str, Any]:
    return {name: value for name, value in vars(layer).items() if not name.startswith("__")}


def members(value: Any, sort: bool = False, path: str = "") -> Iterator[tuple[str, Any]]:
    """What nested containers hold, each with its keys and indices as a path."""
    if isinstance(value, dict):
        for key in sorted(value, key=_rank) if sort else value:
            yield from members(value[key], sort, f"{path}/{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from members(item, sort, f"{path}/{index}")
    else:
        yield path, value


def _rank(key: Any) -> tuple[Any, ...]:
    """Orders the keys of a dict as Python does, so that 10 comes after 2."""
    if isinstance(key, tuple):
        return 2, *map(_rank, key)
    return (0, key) if isinstance(key, Real) else (1, str(key))


def sublayers(layer: Trackable) -> list[Any]:
    """In the order of tracking."""
    held = [x for _, x in members(attributes(layer)) if isinstance(x, Trackable)]
    found = [x for _, x in members(layer._kcc.assigned, sort=True) if isinstance(x, Trackable)]
    if current().dialect.version < (3,):  # it forgets a layer whose attribute is set again
        found = [x for x in found if any(x is other for other in held)]
    return list({id(x): x for x in found + held if x is not layer}.values())


def _release(layer: Trackable, name: str, value: Any) -> None:
    """tf.keras drops from its order what the last attribute that held it lets go of."""
    old = vars(layer).get(name)
    if old is not value and sum(x is old for x in vars(layer).values()) == 1:
        layer._kcc.assigned[:] = [x for x in layer._kcc.assigned if x is not old]


def _track(layer: Trackable, value: Any) -> Any:
    """Keras 3 notes a layer when it enters a container; tf.keras, where the container was set."""
    if current().dialect.version < (3,):
        if isinstance(value, Trackable | list | tuple | dict):
            layer._kcc.assigned.append(value)
        for _, item in members(value, sort=True):
            if isinstance(item, Variable) and tracks_attributes():
                own(layer, item)
    elif isinstance(value, Variable):
        own(layer, value)
    elif isinstance(value, Trackable):
        layer._kcc.assigned.append(value)
    elif type(value) in (list, _List):
        return _List(layer, value)
    elif type(value) in (dict, _Dict):
        return _Dict(layer, value)
    elif type(value) is tuple:
        return tuple(_track(layer, item) for item in value)
    elif isinstance(value, list | tuple | dict):
        for _, item in members(value):
            _track(layer, item)
    return value


class _List(list[Any]):
    def __init__(self, layer: Trackable, items: Any) -> None:
        self._layer = layer
        self.extend(items)

    def append(self, item: Any) -> None:
        super().append(_track(self._layer, item))

    def insert(self, index: Any, item: Any) -> None:
        super().insert(index, _track(self._layer, item))

    def extend(self, items: Any) -> None:
        super().extend([_track(self._layer, item) for item in items])


class _Dict(dict[Any, Any]):
    def __init__(self, layer: Trackable, items: Any) -> None:
        self._layer = layer
        self.update(items)

    def __setitem__(self, key: Any, item: Any) -> None:
        super().__setitem__(key, _track(self._layer, item))

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, item in dict(*args, **kwargs).items():
            self[key] = item
