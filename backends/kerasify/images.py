"""The runtime's layers on images. Each function gives a view of a new layer, if one fits."""

from __future__ import annotations

import math

import numpy as np

from kcc.backends.kerasify.format import Layer
from kcc.backends.kerasify.kernels import check_scattered, scattered
from kcc.backends.kerasify.views import PADDING, View, positions
from kcc.compiler.ir.types import Array, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.linear import MAX_DENSE_ELEMENTS


def convolution(rows: View, kernel: Weight, bias: Weight) -> View | None:
    """Fits if each row is the first one shifted across the image.

    The runtime then computes every shift in between too, which is how a stride is expressed.
    """
    channels, height, width = shape = static(rows.tensor.shape)
    cells = rows.cells
    if cells.min() == PADDING or not _same_differences(cells):
        return None
    channel, row, column = np.unravel_index(cells[:, 0], shape)
    down, right = row - row.min(), column - column.min()
    size = (int(down.max()) + 1, int(right.max()) + 1)
    window = (height - size[0] + 1, width - size[1] + 1)
    tap_channel, tap_row, tap_column = np.unravel_index(cells[0], shape)
    taps = np.array([tap_channel, tap_row - down[0], tap_column - right[0]])
    inside = taps.min() >= 0 and (taps.max(1) < (channels, *window)).all()
    if not inside or channel.min() != channel.max():
        return None
    depth = channels * math.prod(window)
    check_scattered(kernel, depth, bias.size)
    matrix = scattered(kernel, np.ravel_multi_index(taps, (channels, *window))[None], depth)
    filters = matrix.transpose(1, 0).reshape(bias.size, channels, *window)
    y = Layer("Convolution2D", weights=(filters, bias), shape=(bias.size, *size))
    return View(y, positions(y.shape)[:, down, right].T)


def max_pool(groups: View) -> View | None:
    """Fits if each group is exactly one tile of a grid that starts in the image's corner."""
    channels, height, width = shape = static(groups.tensor.shape)
    cells = np.sort(groups.cells, 1)
    _, row, column = np.unravel_index(cells[0, :, 0], shape)
    tile = (int(np.ptp(row)) + 1, int(np.ptp(column)) + 1)
    if math.prod(tile) != cells.shape[1]:
        return None
    channel, top, left = np.unravel_index(cells[:, 0], shape)
    size = (channels, height // tile[0], width // tile[1])
    place = (channel, top // tile[0], left // tile[1])
    offsets = (np.arange(tile[0])[:, None] * width + np.arange(tile[1])).reshape(-1, 1)
    on_grid = not (top % tile[0]).any() and not (left % tile[1]).any()
    inside = place[1].max() < size[1] and place[2].max() < size[2]
    if not (on_grid and inside and (cells == cells[:, :1] + offsets).all()):
        return None
    return View(Layer("MaxPooling2D", pool=tile, shape=size), positions(size)[place])


def cropped(part: View, size: Array) -> View | None:
    """Fits if the part reads no more of its image than (rows, columns) `size`."""
    channels, *space = shape = static(part.tensor.shape)
    channel, row, column = np.unravel_index(part.cells, shape)
    window = space - size + 1
    top, left = np.minimum([row.min(), column.min()], window - 1)
    fits = row.max() < top + size[0] and column.max() < left + size[1]
    if not fits or channels**2 * window.prod() > MAX_DENSE_ELEMENTS:
        return None

    def one_tap() -> Array:
        kernel = np.zeros((channels, channels, *window), np.float32)
        kernel[:, :, top, left] = np.eye(channels)
        return kernel

    kernel = Weight.synthetic((channels, channels, *window.tolist()), one_tap)
    weights = (kernel, Weight.zeros(channels))
    y = Layer("Convolution2D", weights=weights, shape=(channels, *size.tolist()))
    return View(y, positions(y.shape)[channel, row - top, column - left])


def _same_differences(cells: Array) -> bool:
    return all(((column - cells[:, 0]) == column[0] - cells[0, 0]).all() for column in cells.T)
