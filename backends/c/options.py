"""The options of the C target."""

from dataclasses import dataclass

from kcc.backends.settings import flag


@dataclass(frozen=True)
class COptions:
    no_winograd: bool = flag(False, "keep 3x3 kernels at their own size, at some cost in speed")
    weights_as_numbers: bool = flag(
        False, "write even many weights as numbers, for old MSVC or a big-endian processor"
    )
