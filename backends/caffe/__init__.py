"""The caffe target: a folder for BVLC Caffe 1.0, with stock layers only."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.common.training.options import TrainingOptions
from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target(
    "caffe",
    summary="BVLC Caffe and OpenCV's dnn; can train",
    options=TrainingOptions,
    float_integers=True,
)
def create(settings: Settings) -> Target:
    from kcc.backends.caffe.target import Caffe

    return Caffe(settings)
