"""The BigDL target: one `.bigdl` file for `Model.loadModel`, written with no JVM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kcc.backends import registry

if TYPE_CHECKING:
    from kcc.backends.target import Target


@dataclass(frozen=True)
class Options:
    separate_weights: bool = registry.flag(
        False, "put the weights in OUTPUT.weights, as a model past 2 GB does anyway"
    )


@registry.target(
    "bigdl",
    summary="BigDL model file, for Spark",
    suffix=".bigdl",
    options=Options,
    float_integers=True,
)
def _create(settings: registry.Settings) -> Target:
    from kcc.backends.bigdl.target import BigDL

    return BigDL(settings)
