"""The keras target."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target("keras", summary="a Keras 3 model of trainable layers, on any backend", suffix=".keras")
def _create(settings: Settings) -> Target:
    from kcc.backends.keras.target import KerasTarget

    return KerasTarget(settings)
