"""What a rewrite would cost in rounding, and whether that is too much.

`(x - mean) / deviation` is exact to its last digit. Composed as `x * scale + shift`, it is the
difference of two numbers as large as `shift`, and keeps only the digits that they do not share.
"""

import numpy as np

from kcc.compiler.ir.types import Array

# What one rewrite may add to a value near 1: a small part of what `--verify` allows a whole model.
_BUDGET = {"float32": 4e-6, "float16": 2e-3}

# A layer that amplifies by more than this was trained on values far smaller than 1.
_ORDINARY_GAIN = 4.0

# Two of int8's bits.
_INT8_SPREAD = 4.0


def rounding_error(shift: Array | float, stored: str, kernel: Array | None = None) -> Array:
    """For each channel, the error left in a value near 1 once terms the size of `shift` cancel.

    With the `kernel` (channels, outputs) that reads the value, each output's error follows.
    """
    sizes = np.abs(np.ravel(shift))
    if kernel is not None:
        with np.errstate(all="ignore"):
            carried = np.sqrt(np.einsum("i,io,io->o", sizes * sizes, kernel, kernel))
        sizes = np.concatenate([sizes, carried / _ORDINARY_GAIN])
    return np.asarray(sizes * float(np.finfo(stored).epsneg))


def cancels(shift: Array | float, stored: str = "float32", kernel: Array | None = None) -> bool:
    """Whether `rounding_error` is too large in any channel."""
    return not (rounding_error(shift, stored, kernel) <= _BUDGET[stored]).all()


def leaves_range(largest: Array, scale: Array, stored: str) -> bool:
    """Whether `scale` takes a channel's `largest` weight out of the type's normal range."""
    info = np.finfo(stored)
    scaled = largest.astype(np.float64) * np.abs(scale)
    underflows = (scaled > 0) & (scaled < info.smallest_normal) & (scaled < largest)
    return bool(underflows.any() or not (scaled <= info.max).all())


def spoils_int8(scale: Array, offset: Array) -> bool:
    """Whether a kernel would lose bits by taking these in. Its rows share their int8 scales."""
    sizes = np.abs(scale)
    return bool(sizes.max() > _INT8_SPREAD * sizes.min() or np.abs(offset).max() > _INT8_SPREAD)
