"""The systemml target: a folder for Caffe2DML, in Apache SystemML 1.2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target(
    "systemml",
    summary="Apache SystemML's Caffe2DML; can train",
    options=TrainingOptions,
    float_integers=True,
)
def create(settings: Settings) -> Target:
    from kcc.backends.systemml.target import SystemML

    return SystemML(settings)
