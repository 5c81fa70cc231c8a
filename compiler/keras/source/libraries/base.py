"""What the definitions share. An attribute has the library's name if files keep weights by it."""

from __future__ import annotations

from typing import Any, Self

from kcc.compiler.errors import printable
from kcc.compiler.keras.model import brief
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins.builtin import BuiltIn
from kcc.compiler.keras.source.standins.layer import Layer
from kcc.compiler.keras.source.standins.modules import Name
from kcc.compiler.keras.source.standins.serialization import deserialize
from kcc.compiler.keras.source.standins.session import refuse

layers: Any = Name("keras.layers")
ops: Any = Name("keras.ops")

MAX_BLOCKS = 1000
"""In one network. A config states their number, and each takes time before any weight is seen."""

_OF_ANY_LAYER = {"name", "trainable", "dtype", "autocast", "activity_regularizer"}
_OF_ANY_LAYER |= {"batch_input_shape", "input_shape", "batch_size"}
_PENALTIES = ("_regularizer", "_constraint")


class Definition(Layer):
    """A library's layer. It refuses any argument that its own constructor has not taken."""

    def __init__(self, **kwargs: Any) -> None:
        common = {key: kwargs.pop(key) for key in _OF_ANY_LAYER if key in kwargs}
        super().__init__(**common)
        for key, value in kwargs.items():
            if key.endswith(_PENALTIES) and value is not None:
                self._kcc.settings[key] = value if isinstance(value, str | dict) else "custom"
        expect_known(kwargs)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Layers and functions in the config stay as the file has them."""
        return cls(**config)


class Variant(BuiltIn):
    """A library's subclass of a built-in layer, whose lowering refuses unknown arguments."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def expect_known(unread: dict[str, Any]) -> None:
    """Refuses the settings that nothing has read, but for those that only training uses."""
    unknown = [
        f"{key}={brief(value)}"
        for key, value in unread.items()
        if value is not None and not key.endswith(("initializer", *_PENALTIES))
    ]
    if unknown:
        refuse(f"kcc does not know the meaning of {printable(', '.join(unknown))}")


def restored(given: Any) -> Any:
    """A layer or a model that another is made around, as an object or as a config's entry."""
    layer = deserialize(given)
    if isinstance(given, dict) and not isinstance(layer, Layer):
        refuse(f"kcc does not know the class {brief(given.get('class_name'))} inside it")
    return require_known(layer, "the layer inside it")


def one_of(key: str, value: Any, *known: Any) -> Any:
    if value not in known:
        refuse(f"its {key} is {brief(value)}; kcc knows {', '.join(map(str, known))}")
    return value


def blocks(count: int) -> range:
    if count > MAX_BLOCKS:
        refuse(f"it has {count:,} blocks, over the limit of {MAX_BLOCKS:,}")
    return range(count)
