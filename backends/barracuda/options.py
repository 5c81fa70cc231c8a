"""The Barracuda target's own options."""

from dataclasses import dataclass

from kcc.backends.settings import flag
from kcc.compiler.errors import UsageError

_VERSIONS = (16, 20)


@dataclass(frozen=True)
class BarracudaOptions:
    format_version: int = flag(
        20, "the file format's version; 16 has no float16", type=int, choices=_VERSIONS
    )

    def __post_init__(self) -> None:
        if self.format_version not in _VERSIONS:
            raise UsageError(f"--format-version is 16 or 20, not {self.format_version!r}")
