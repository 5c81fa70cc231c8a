"""The onnx target."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.onnx.options import OnnxOptions
from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target(
    "onnx",
    summary="ONNX, for ONNX Runtime, Unity Sentis and others",
    suffix=".onnx",
    options=OnnxOptions,
)
def _create(settings: Settings) -> Target:
    from kcc.backends.onnx.target import OnnxTarget

    return OnnxTarget(settings)
