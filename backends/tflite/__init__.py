"""The tflite target."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target("tflite", summary="LiteRT (TensorFlow Lite) and TFLite Micro", suffix=".tflite")
def _create(settings: Settings) -> Target:
    from kcc.backends.tflite.target import TfliteTarget

    return TfliteTarget(settings)
