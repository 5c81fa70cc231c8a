"""Spreads a kernel over the cells that it reads, with zeros for all the others."""

from __future__ import annotations

import numpy as np

from kcc.backends.kerasify.views import PADDING, View, sample_sizes
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import check_dense

# A kernel that grows by no more than this factor, as it does after a convolution of stride 2, is
# exempt from the limit on dense matrices.
_FREE_GROWTH = 4


def kernel_by_step(rows: View, kernel: Weight) -> Weight | None:
    """The kernel for a sequence's own features, if row `t` of the cells reads step `t` alone."""
    if len(rows.tensor.shape) != 2:
        return None
    steps, features = sample_sizes(rows.tensor.shape)
    cells = rows.cells
    if len(cells) != steps or not 0 <= cells[0].min() <= cells[0].max() < features:
        return None
    if not (cells == cells[0] + features * np.arange(steps)[:, None]).all():
        return None
    return scattered(kernel, cells[:1], features)


def scattered(kernel: Weight, cells: Array, size: int) -> Weight:
    """The matrix from a flat tensor of `size` to each row of `cells` times `kernel`."""
    if len(cells) == 1 and np.array_equal(cells[0], np.arange(size)):
        return kernel
    if len(cells) == 1 and np.array_equal(np.sort(cells[0]), np.arange(size)):
        return kernel.take(np.argsort(cells[0]), 0)

    def scatter(data: Array) -> Array:
        matrix = np.zeros((size, len(cells), data.shape[1]), np.float32)
        for row, read in enumerate(cells):
            real = read != PADDING
            np.add.at(matrix[:, row], read[real], data[real])
        return matrix.reshape(size, -1)

    return kernel.map(scatter, (size, len(cells) * kernel.shape[1]))


def check_scattered(kernel: Weight, rows: int, columns: int) -> None:
    if rows * columns <= _FREE_GROWTH * kernel.size:
        return
    try:
        check_dense(rows, columns)
    except UnsupportedError as error:
        raise UnsupportedError(
            "Kerasify convolves only without padding, at stride 1, and before any dense layer; "
            f"{error.headline}"
        ) from None
