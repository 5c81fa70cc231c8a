"""Writes arrays without making a whole second copy."""

from typing import Any, BinaryIO

import numpy as np

from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

_BLOCK_ELEMENTS = 1 << 20
_TILE = 240  # the rows of a tile would compete for the cache if this were a power of two


def write_weight(file: BinaryIO, weight: Weight, dtype: Any = "<f4") -> None:
    """Like `write_array`, and it reorders the rows of a large matrix as it writes them.

    The kernel after a Flatten needs that in a channels-first target, and is often most of a model.
    """
    is_transposed = weight.move == ("transpose", (1, 0)) and bool(weight.sources)
    matrix = weight.sources[0] if is_transposed else weight
    takes_rows = matrix.sources and matrix.move[0] == "take" and matrix.move[2] == 0
    if not takes_rows or len(matrix.shape) != 2 or weight.size <= _BLOCK_ELEMENTS:
        write_array(file, weight.read(), dtype)
        return
    stored, order = matrix.sources[0].read(), np.frombuffer(matrix.move[1], np.int64)
    if is_transposed:
        _write_transposed(file, stored, order, dtype)
    else:
        for rows in np.array_split(order, weight.size // _BLOCK_ELEMENTS):
            write_array(file, stored[rows], dtype)


def write_array(file: BinaryIO, array: Array, dtype: Any = "<f4") -> None:
    """Row-major, as `dtype`. A transposed or converted array goes through in blocks."""
    if array.size <= _BLOCK_ELEMENTS or (array.flags.c_contiguous and array.dtype == dtype):
        file.write(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)
    elif len(array) == 1:
        write_array(file, array[0], dtype)
    elif array.ndim == 2 and array.strides[0] < array.strides[1]:
        _write_transposed(file, array.T, np.arange(array.shape[1]), dtype)
    else:
        rows = max(_BLOCK_ELEMENTS * len(array) // array.size, 1)
        for start in range(0, len(array), rows):
            write_array(file, array[start : start + rows], dtype)


def _write_transposed(file: BinaryIO, matrix: Array, order: Array, dtype: Any) -> None:
    """Writes `matrix[order].T`. Tiles that fit the cache are three times faster than whole rows."""
    rows = max(min(_TILE, 8 * _BLOCK_ELEMENTS // len(order)), 1)
    buffer = np.empty((rows, len(order)), dtype)
    for top in range(0, matrix.shape[1], rows):
        band = matrix[:, top : top + rows]
        block = buffer[: band.shape[1]]
        for left in range(0, len(order), _TILE):
            block[:, left : left + _TILE] = band[order[left : left + _TILE]].T
        write_array(file, block, dtype)
