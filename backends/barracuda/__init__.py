"""Unity Barracuda's `.nn` files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kcc.backends.registry import target
from kcc.backends.settings import Settings, flag
from kcc.compiler.errors import UsageError

if TYPE_CHECKING:
    from kcc.backends.target import Target

_VERSIONS = (16, 20)


@dataclass(frozen=True)
class BarracudaOptions:
    format_version: int = flag(
        20, "the file format's version; 16 has no float16", type=int, choices=_VERSIONS
    )

    def __post_init__(self) -> None:
        if self.format_version not in _VERSIONS:
            raise UsageError(f"--format-version is 16 or 20, not {self.format_version!r}")


@target(
    "barracuda",
    summary="Unity Barracuda 3",
    suffix=".nn",
    options=BarracudaOptions,
    float_integers=True,
)
def _create(settings: Settings) -> Target:
    from kcc.backends.barracuda.target import BarracudaTarget

    return BarracudaTarget(settings)
