"""The BigDL target: one `.bigdl` file for `Model.loadModel`, written with no JVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings, flag

if TYPE_CHECKING:
    from kcc.backends.target import Target


@dataclass(frozen=True)
class Options:
    separate_weights: bool = flag(
        False, "put the weights in OUTPUT.weights, as a model past 2 GB does anyway"
    )


@target(
    "bigdl",
    summary="BigDL model file, for Spark",
    suffix=".bigdl",
    options=Options,
    float_integers=True,
)
def _create(settings: Settings) -> Target:
    from kcc.backends.bigdl.target import BigDL

    return BigDL(settings)
