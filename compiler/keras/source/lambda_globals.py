"""The globals of the sources, as the bytecode of a saved Lambda may see them.

That bytecode comes from a model file. So it gets plain data, and can call only the functions that
the sources define and those that stand in for Keras's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kcc.compiler.keras.bytecode.external import External
from kcc.compiler.keras.functions import python
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import Name, refuse
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.source.script.locations import HOOKS
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins import layer as standins
from kcc.compiler.keras.source.standins.functions import Function
from kcc.compiler.keras.source.standins.tensor import Tensor, unwrap, wrap
from kcc.compiler.keras.source.standins.types import ElementType
from kcc.compiler.keras.source.tracing import traced


class LambdaGlobals(Mapping[str, object]):
    def __init__(self, lookup: Callable[[str], Any], layer: Layer) -> None:
        self._lookup, self._layer = lookup, layer

    def __getitem__(self, name: str) -> object:
        if name.startswith("__"):
            raise KeyError(name)
        return _exposed(self._lookup(name), name, self._layer)

    def __iter__(self) -> Iterator[str]:
        """They are found only by name."""
        return iter(())

    def __len__(self) -> int:
        return 0


class _Object(External):
    def __init__(self, target: Any, name: str, layer: Layer) -> None:
        self._target, self._name, self._layer = target, name, layer

    def call(self, c: Context, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target = self._target
        is_source = isinstance(target, FunctionType) and HOOKS in target.__globals__
        is_stand_in = getattr(target, "__module__", "").startswith(f"{__package__}.models")
        if not (is_source or is_stand_in):
            refuse(f"it calls {self._name!r}, which is no function of the sources")
        c.calls += 1
        with traced(self._layer, c.b) as trace:
            result = unwrap(c, target(*wrap(tuple(args)), **wrap(dict(kwargs))))
        c.training_effect = c.training_effect or trace.training_effect
        return result

    def attribute(self, name: str) -> Any:
        path = f"{self._name}.{name}"
        if name.startswith("_") or (callable(self._target) and not isinstance(self._target, type)):
            refuse(f"it reads {path}, which kcc does not allow a saved function")
        try:
            return _exposed(getattr(self._target, name), path, self._layer)
        except AttributeError:
            refuse(f"it reads {path}, which the sources do not define")


def _exposed(value: Any, name: str, layer: Layer) -> Any:
    require_known(value, "the result")
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, ElementType):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str | np.ndarray | None):
        return value
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        items = [_exposed(item, name, layer) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is dict:
        return {key: _exposed(item, name, layer) for key, item in value.items()}
    if isinstance(value, Function):
        return Name(repr(value))
    module = getattr(value, "__name__", "") if isinstance(value, ModuleType) else ""
    if module in ("numpy", "math"):
        return python.module(module, 0)
    if isinstance(value, standins.Layer):
        refuse(f"it uses the layer {name!r}, whose weights a Lambda does not save")
    return _Object(value, name, layer)
