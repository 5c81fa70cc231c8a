"""Unity Barracuda's `.nn` files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kcc.backends import registry
from kcc.backends.barracuda.options import BarracudaOptions
from kcc.backends.settings import Settings

if TYPE_CHECKING:
    from kcc.backends.target import Target


@registry.target(
    "barracuda",
    summary="Unity Barracuda 3",
    suffix=".nn",
    options=BarracudaOptions,
    float_integers=True,
)
def _create(settings: Settings) -> Target:
    from kcc.backends.barracuda.target import BarracudaTarget

    return BarracudaTarget(settings)
