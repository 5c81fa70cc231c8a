"""The BigDL target: one `.bigdl` file for `Model.loadModel`, written with no JVM."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends import registry
from kcc.backends.bigdl.options import BigDLOptions
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@registry.target(
    "bigdl",
    summary="BigDL model file, for Spark",
    suffix=".bigdl",
    options=BigDLOptions,
    float_integers=True,
)
def _create(settings: Settings) -> Target:
    from kcc.backends.bigdl.target import BigDL

    return BigDL(settings)
