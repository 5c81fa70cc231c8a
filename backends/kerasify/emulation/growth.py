"""The limit on the weights that emulation may add to a file."""

from kcc.compiler.errors import UnsupportedError

MAX_ADDED_ELEMENTS = 1 << 25


def check_growth(elements: int) -> None:
    if elements > MAX_ADDED_ELEMENTS:
        raise UnsupportedError(
            f"written out layer by layer, it would pass the limit of {MAX_ADDED_ELEMENTS:,} "
            "added weights"
        )
