"""The layers of einops, each a call of one of its functions."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.standins.layer import Layer
from kcc.compiler.keras.source.standins.tensor import call_function


class Rearrange(Layer):
    def __init__(self, pattern: str, **lengths: Any) -> None:
        super().__init__()
        self.pattern, self.axes_lengths = pattern, lengths

    def call(self, inputs: Any) -> Any:
        return call_function("einops.rearrange", inputs, self.pattern, **self.axes_lengths)


class Reduce(Rearrange):
    def __init__(self, pattern: str, reduction: str, **lengths: Any) -> None:
        super().__init__(pattern, **lengths)
        self.reduction = reduction

    def call(self, inputs: Any) -> Any:
        lengths = self.axes_lengths
        return call_function("einops.reduce", inputs, self.pattern, self.reduction, **lengths)
