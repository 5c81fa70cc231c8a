"""The C target: a model as one source file and its header, with nothing to link."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends.c.options import COptions
from kcc.backends.registry import target
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@target(
    "c", summary="C source, for a C or C++ program with no runtime", suffix=".c", options=COptions
)
def _create(settings: Settings) -> Target:
    from kcc.backends.c.target import CTarget

    return CTarget(settings)
