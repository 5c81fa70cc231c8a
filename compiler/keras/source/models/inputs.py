"""`Input` and `InputLayer`."""

from __future__ import annotations

from typing import Any

import numpy as np

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.source.models.scratch import scratch
from kcc.compiler.keras.source.models.symbols import Node, Symbol, connect
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown, require_known
from kcc.compiler.keras.source.standins.layer import Layer
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.signatures import batch_shape


class InputLayer(Layer):
    def __init__(
        self,
        input_shape: Any = None,
        batch_size: Any = None,
        dtype: Any = None,
        *,
        name: Any = None,
        **settings: Any,
    ) -> None:
        session = current()
        stem = "InputLayer" if session.naming.version >= (3,) else "Input"
        if not isinstance(name, str):
            name = session.new_name(stem)
            name = session.new_name(stem) if name == "input" else name  # these count from 1
        super().__init__(name=name)
        if settings.get("tensor") is not None or settings.get("input_tensor") is not None:
            raise UnsupportedError(f"the input {name!r} is made from a tensor; give it a shape")
        whole = settings.get("batch_shape", settings.get("batch_input_shape"))
        declared = settings.get("shape", input_shape) if whole is None else whole
        shape = batch_shape(declared, has_batch=whole is not None)
        self.ragged = bool(settings.get("ragged"))
        self.element_type = _type_name(settings.get("input_dtype") if dtype is None else dtype)
        self.from_data = find_unknown(declared)
        self.declared = shape
        sizes = scratch().sizes_of(name, shape and shape[1:], self.from_data is not None)
        if sizes is not None:
            example = scratch().tensor(sizes, self.element_type)
            connect(Node(self), example, _open_size(self.from_data))

    @property
    def symbol(self) -> Symbol:
        if not self._kcc.nodes:
            raise UnsupportedError(
                f"the shape of the input {self.name!r} is not in the source; "
                "give it, without the batch, with --input-shape"
            )
        symbol: Symbol = self._kcc.nodes[0].output
        return symbol

    def entry(self) -> dict[str, Any]:
        config = {"name": self.name, "batch_shape": self.declared, "dtype": self.element_type}
        return {"class_name": "InputLayer", "config": config | {"ragged": self.ragged}}


def new_input(
    shape: Any = None, batch_size: Any = None, *others: Any, **settings: Any
) -> Symbol | Any:
    """`keras.Input`, whose further parameters have another order in each generation."""
    if others:
        raise UnsupportedError("give Input its name and its dtype by keyword")
    if isinstance(batch_size, list | tuple):
        settings["batch_shape"] = batch_size  # the second parameter of standalone Keras
    return InputLayer(shape, **settings).symbol


def _open_size(unknown: Unknown | None) -> Unknown | None:
    if unknown is None:
        return None
    origin, advice = unknown.__origin__, "give the input's sizes with --input-shape"
    if origin.name:  # the input may be that of another model in the script
        advice += f", or its value with --define {origin.name}=VALUE"
    return Unknown(origin._replace(advice=advice))


def _type_name(dtype: Any) -> str:
    if require_known(dtype, "the type of an input") is None:
        return "float32"
    if dtype in (int, float):
        return f"{dtype.__name__}32"
    name = str(dtype) if isinstance(dtype, str) else np.dtype(dtype).name
    return {"int": "int32", "float": "float32"}.get(name, name)
