"""Lets a plugin's lowering make one of Keras's layers, as the class that it stands for does."""

from __future__ import annotations

from typing import Any

from kcc.compiler.errors import UsageError
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.parser import BUILT_IN
from kcc.compiler.keras.source.standins.signatures import is_layer_class, layer_config


def builtin_layer(
    owner: Layer, attribute: str, class_name: str, /, *args: Any, **kwargs: Any
) -> Layer:
    """The built-in layer that `owner` holds as `attribute`, from its constructor's arguments.

    Its defaults are those of the Keras that saved the model. Make such layers in the order in
    which the class assigns them, since that is the order of their weights in a `.h5` file.
    """
    if not is_layer_class(class_name):
        raise UsageError(f"the lowering of {owner.spec} asks for {class_name!r}, no layer of Keras")
    stored_class, config = layer_config(class_name, args, kwargs, owner.parser.dialect)
    config = {"name": attribute.replace("/", "_"), **config}
    return owner.holding(attribute, {"class_name": stored_class, "config": config, BUILT_IN: True})
