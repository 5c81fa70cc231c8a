"""What the networks share: their arguments, their inputs and their heads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.source.models.classes import Model
from kcc.compiler.keras.source.models.inputs import InputLayer
from kcc.compiler.keras.source.models.symbols import Symbol
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins.builtin import builtin_class
from kcc.compiler.keras.source.standins.session import current

Top = dict[str, Any] | None
"""The settings of the last Dense, if the network has its head."""
_FIRST_RELEASE = (2, 3)
"""Before it, these networks had other layers from release to release; VGG did not."""


class Network(NamedTuple):
    body: Callable[..., Any]
    """Takes the input and the `Top`, and the network's own arguments by keyword."""
    side: int = 224
    """Of the image, by default."""
    first: str = "include_top"
    """The parameter that may be given by position."""
    names_pool: bool = False
    in_all_releases: bool = False
    asks_if_pretrained: bool = False

    def build(self, title: str, *args: Any, **given: Any) -> Model:
        session = current()
        if len(args) > 1:
            raise UnsupportedError(f"give {title} its arguments by keyword")
        if session.image_format == "channels_first":
            raise UnsupportedError(f"kcc knows {title} only with its channels last")
        is_old = session.dialect.standalone or session.dialect.version < _FIRST_RELEASE
        if is_old and not self.in_all_releases:
            raise UnsupportedError(
                f"kcc knows {title} only as TensorFlow 2.2 and later build it; "
                "copy its definition from your release of Keras into the source"
            )
        given |= zip([self.first], args, strict=False)
        weights = given.pop("weights", "imagenet")
        if self.asks_if_pretrained:
            given["is_pretrained"] = require_known(weights, f"{title}'s scaling") == "imagenet"
        name, pooling = given.pop("name", title.lower()), given.pop("pooling", None)
        top: Any = {
            "units": given.pop("classes", 1000),
            "activation": given.pop("classifier_activation", "softmax"),
        }
        top = top if given.pop("include_top", True) else None
        shape, x = given.pop("input_shape", None), given.pop("input_tensor", None)
        if x is None:
            default = (self.side, self.side, 3) if top else (None, None, 3)
            x = InputLayer(default if shape is None else shape).symbol
        y = self.body(x, top, **given)
        if pooling in ("avg", "max") and not top:
            kind = f"Global{'Average' if pooling == 'avg' else 'Max'}Pooling2D"
            y = layer(kind, f"{pooling}_pool" if self.names_pool else None, y)
        return Model(_source_inputs(x), y, name=name)


def layer(kind: str, name: str | None, x: Any, *args: Any, **settings: Any) -> Any:
    return builtin_class(kind)(*args, name=name, **settings)(x)


def conv(name: str | None, x: Any, filters: int, size: int, **settings: Any) -> Any:
    return layer("Conv2D", name, x, filters, (size, size), **settings)


def relu(name: str | None, x: Any) -> Any:
    return layer("Activation", name, x, "relu")


def pooled_top(name: str | None, x: Any, top: Top) -> Any:
    if not top:
        return x
    return layer("Dense", "predictions", layer("GlobalAveragePooling2D", name, x), **top)


def _source_inputs(x: Symbol) -> list[Symbol]:
    """The inputs that a tensor is computed from."""
    found: dict[int, Symbol] = {}
    pending = [x]
    while pending:
        if id(symbol := pending.pop()) not in found:
            found[id(symbol)] = symbol
            pending += reversed(symbol.node.inputs)
    return [symbol for symbol in found.values() if not symbol.node.inputs]
