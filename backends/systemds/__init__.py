"""The SystemDS target: `predict.dml` and `weights/`, which SystemML 1.2 runs as well."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target("systemds", summary="DML script and weights, for SystemDS or SystemML on Spark")
def _create(settings: Settings) -> Target:
    from kcc.backends.systemds.target import SystemDS

    return SystemDS(settings)
