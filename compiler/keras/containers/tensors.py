"""Stored numbers as lazy weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import Blob, damaged

BFLOAT16 = np.dtype("V2")
"""NumPy has no such type, so it is read as two raw bytes."""

_FLOAT32 = np.dtype(np.float32)
_MAX_RANK = 32


def expect_sane_shape(label: str, name: str, shape: tuple[int, ...]) -> None:
    """Checks that NumPy can hold this shape. An empty tensor has no bytes to bound its sizes."""
    if len(shape) > _MAX_RANK or math.prod(size or 1 for size in shape) >= 1 << 56:
        raise damaged(label, f"{name!r} has an impossible shape")


def lazy_weight(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[], Array]
) -> Weight:
    """`read` gives the data as `dtype`; the weight gives reals as float32."""
    if dtype.kind in "iub":
        return Weight(shape, read, dtype=dtype.newbyteorder("="), name=name)
    if dtype == _FLOAT32:
        return Weight(shape, read, name=name)
    return Weight(shape, lambda: _as_float32(read()), name=name)


def _as_float32(data: Array) -> Array:
    if data.dtype == BFLOAT16:
        bits = data.view("<u2").astype(np.uint32)
        bits <<= np.uint32(16)
        return bits.view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # infinities are reported by layer, later
        return data.astype(np.float32)


def weight_at(
    blob: Blob, start: int, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Weight:
    """A weight whose elements lie in `blob` in row-major order."""
    size = math.prod(shape) * dtype.itemsize
    blob.expect_range(start, size)

    def read() -> Array:
        data = np.empty(size, np.uint8)
        blob.read_into(data, start)
        return data.view(dtype).reshape(shape)

    return lazy_weight(name, shape, dtype, read)


def non_numeric_weight(label: str, name: str, shape: tuple[int, ...]) -> Weight:
    """A placeholder for stored strings, such as a vocabulary.

    Only reading it fails, so that its layer can be refused or trimmed.
    """

    def read() -> Array:
        raise UnsupportedError(
            printable(f"{label}: weight {name!r} holds neither reals nor integers that kcc reads")
        )

    return Weight(shape, read, name=name)
