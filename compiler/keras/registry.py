"""Tables of lowerings: one for each module of built-in layers, and one for those of plugins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from kcc.compiler.keras.stored import Dialect

Function = TypeVar("Function", bound=Callable[..., Any])
Normalizer = Callable[[dict[str, Any], Dialect], None]

KERAS_OP = "keras.ops"
"""The one entry for all nodes made by `keras.ops`; `layer.class_name` is the op's own name."""


class Lowering(NamedTuple):
    function: Callable[..., Any]
    keeps_mask: bool
    built_in: bool = False
    state_size: Callable[[Any], Any] | None = None


PLUGIN_LOWERINGS: dict[str, Lowering] = {}


def lowers(
    *class_names: str, keeps_mask: bool = False, state_size: Callable[[Any], Any] | None = None
) -> Callable[[Function], Function]:
    """Registers `function(layer, b, *arguments)` as the meaning of these Keras layer classes.

    It gets the call's positional arguments, with tensors as `Value`s (a list of tensors stays a
    list), builds ops with the `Builder` b, and returns a `Value` or a sequence of them. With
    `keeps_mask`, the results carry the first tensor's mask on to later layers. It replaces any
    built-in lowering of the same class.

    For a recurrent cell, `state_size(layer)` gives the size of its state, or a list of sizes. The
    function then takes one step and the list of states, and returns the output and the new states.
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, keeps_mask, state_size=state_size)
        PLUGIN_LOWERINGS.update(dict.fromkeys(class_names, lowering))
        return function

    return register


class LayerTable:
    """What one of kcc's own modules knows about some layer classes."""

    def __init__(self) -> None:
        self.lowerings: dict[str, Lowering] = {}
        self.normalizers: dict[str, list[Normalizer]] = {}

    def lowers(self, *class_names: str, keeps_mask: bool = False) -> Callable[[Function], Function]:
        """Like the public `lowers`, for a built-in layer."""

        def register(function: Function) -> Function:
            self.lowerings |= dict.fromkeys(class_names, Lowering(function, keeps_mask, True))
            return function

        return register

    def normalizes(self, *class_names: str) -> Callable[[Normalizer], Normalizer]:
        """Registers a function that edits a layer's config to say what its Keras release meant."""

        def register(function: Normalizer) -> Normalizer:
            for name in class_names:
                self.normalizers.setdefault(name, []).append(function)
            return function

        return register

    def normalize(self, class_name: str, config: dict[str, Any], dialect: Dialect) -> None:
        for normalizer in self.normalizers.get(class_name, ()):
            normalizer(config, dialect)


def ranked(*patterns: str) -> list[str]:
    """Class names for one, two and three dimensions, from patterns such as "Conv{}D"."""
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]
