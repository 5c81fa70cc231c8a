"""Which calls Keras runs in a fixed mode, training or not, whether it fits or predicts."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.dialects.semantics import SAVED_MODE_LASTS_SINCE
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.stored import Dialect


class Modes:
    """Follows the `training` arguments that a file has saved, call by call in Keras's order.

    Keras 2 applies one to the call and to all inside it. Keras 3.0 to 3.15 override it. Keras 3.16
    applies it to the call and to every later one, until another call has its own.
    """

    def __init__(self, dialect: Dialect, inference: bool = False) -> None:
        self._version = dialect.version
        self._inference = inference
        self._latest: bool | None = None

    def of_call(
        self, spec: LayerSpec, keywords: dict[str, Any], inherited: bool | None
    ) -> bool | None:
        """None leaves the mode to `fit` and `predict`. `inherited` is that of the model around."""
        own = keywords.get("training")
        is_fixed = isinstance(own, bool)
        mode = own if is_fixed and not (own and self._inference) else None
        if self._version < (3,):
            return mode if is_fixed else inherited
        if self._version < SAVED_MODE_LASTS_SINCE or spec.is_op:
            return None
        if "training" in keywords:
            self._latest = mode
        return self._latest
