"""`tf.TensorArray`, in a loop whose turns are known while compiling."""

from __future__ import annotations

import operator
from typing import Any, Self

from kcc.compiler.keras.source.standins.session import refuse
from kcc.compiler.keras.source.standins.tensor import call_function


class TensorArray:
    def __init__(self, dtype: Any, size: Any = 0, *args: Any, **kwargs: Any) -> None:
        self._dtype = dtype
        self._items: list[Any] = [None] * operator.index(0 if size is None else size)

    def size(self) -> int:
        return len(self._items)

    def write(self, index: Any, value: Any, name: Any = None) -> Self:
        position = operator.index(index)
        self._items += [None] * (position + 1 - len(self._items))
        self._items[position] = call_function("tf.cast", value, self._dtype)
        return self

    def unstack(self, value: Any, name: Any = None) -> Self:
        for position, item in enumerate(value):
            self.write(position, item)
        return self

    def read(self, index: Any, name: Any = None) -> Any:
        if (item := self._items[index]) is None:
            refuse(f"it reads item {operator.index(index)} of a TensorArray, and never wrote it")
        return item

    def stack(self, name: Any = None) -> Any:
        return call_function("tf.stack", list(map(self.read, range(self.size()))))

    def concat(self, name: Any = None) -> Any:
        return call_function("tf.concat", list(map(self.read, range(self.size()))), 0)
