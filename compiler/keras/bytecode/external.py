"""An object from the user's sources, as a saved function sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from kcc.compiler.keras.functions.context import Context


class External(ABC):
    @abstractmethod
    def call(self, c: Context, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    @abstractmethod
    def attribute(self, name: str) -> Any: ...

    def __deepcopy__(self, memo: object) -> External:
        return self
