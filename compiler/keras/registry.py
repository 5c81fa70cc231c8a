"""The tables of lowerings and respellings. Built-in layers and a user's own enter the same way."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

KERAS_OP = "keras.ops"
"""The one entry for all nodes made by `keras.ops`; `layer.class_name` is the op's own name."""


class Lowering(NamedTuple):
    function: Callable[..., Any]
    keeps_mask: bool

    @property
    def built_in(self) -> bool:
        return getattr(self.function, "__module__", "").startswith("kcc.compiler.keras.")


class Dialect(NamedTuple):
    """Which Keras wrote a file, as far as the file shows."""

    version: tuple[int, ...]
    backend: str
    in_tensorflow: bool = False
    """Whether it is tf.keras, whose numbers up to 2.3 are those of standalone releases too."""

    @property
    def standalone(self) -> bool:
        """Keras 1 or multi-backend Keras 2."""
        return self.version < (2, 4) and not self.in_tensorflow


Respelling = Callable[[dict[str, Any], Dialect], None]

LOWERINGS: dict[str, Lowering] = {}
RESPELLINGS: dict[str, list[Respelling]] = {}


def lowers(*class_names: str, keeps_mask: bool = False) -> Callable[[Function], Function]:
    """Registers `function(layer, b, *arguments)` as the meaning of these Keras layer classes.

    It gets the call's positional arguments, with tensors as `Value`s (a list of tensors stays a
    list), builds ops with the `Builder` b, and returns a `Value` or a sequence of them. With
    `keeps_mask`, the results carry the first tensor's mask on to later layers. A user's lowering
    wins over a built-in one, whichever is imported first.
    """

    def register(function: Function) -> Function:
        lowering = Lowering(function, keeps_mask)
        for name in class_names:
            if not lowering.built_in or LOWERINGS.get(name, lowering).built_in:
                LOWERINGS[name] = lowering
        return function

    return register


def normalizes(*class_names: str) -> Callable[[Respelling], Respelling]:
    """Registers a function that edits a layer's config, so that it says what this Keras meant."""

    def register(function: Respelling) -> Respelling:
        for name in class_names:
            RESPELLINGS.setdefault(name, []).append(function)
        return function

    return register


def ranked(*patterns: str) -> list[str]:
    """Class names for one, two and three dimensions, from patterns such as "Conv{}D"."""
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def user_lowering(class_name: str) -> Lowering | None:
    lowering = LOWERINGS.get(class_name)
    return None if lowering is None or lowering.built_in else lowering
