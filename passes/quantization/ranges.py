"""The numbers that a tensor held in calibration, and the grid that suits them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Node
from kcc.compiler.ir.types import Array
from kcc.compiler.ops.quantization import HIGHEST, LOWEST

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

_STEPS = HIGHEST - LOWEST
# Runtimes multiply scales together in float32, and refuse a product that underflows.
SMALLEST_SCALE = 1e-15
# A bin is a float32's sign, its exponent and its first six bits, so it is under 2% wide.
_DROPPED_BITS = 17
# The ends of a range that are tried, as multiples of the most extreme number seen.
_STRETCHES = np.arange(30, 151, 2) / 100
_EXTREME_ROWS = 9


class Histogram:
    """Counts numbers by the first bits of their float32 form, so it needs no range in advance."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << 32 - _DROPPED_BITS, np.float32)
        self._extremes = np.zeros((2, 0))
        """How far the most extreme rows reach below 0 and above it, farthest last."""

    def add(self, x: Array) -> None:
        inner = tuple(range(1, x.ndim))
        reaches = np.maximum([-x.min(inner), x.max(inner)], 0).reshape(2, -1)
        self._extremes = np.sort(np.hstack([self._extremes, reaches]))[:, -_EXTREME_ROWS:]
        bins = x.ravel("K").view(np.uint32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=len(self._counts))

    @property
    def low(self) -> float:
        return -float(self._extremes[0].max(initial=0))

    @property
    def high(self) -> float:
        return float(self._extremes[1].max(initial=0))

    @property
    def width(self) -> float:
        return self.high - self.low

    def best_range(self, may_clip: bool = True, limits: Bounds = UNBOUNDED) -> Bounds:
        """The range with the least squared error, from rounding inside it and clipping outside.

        It may be wider than what was seen, where rows to come are likely to go beyond that.
        """
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        middles = (bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(np.float32)
        numbers = middles.astype(np.float64).clip(self.low, self.high)
        counts = self._counts[bins] * (np.abs(numbers) > SMALLEST_SCALE)  # zero is always exact
        stretches = _STRETCHES if may_clip else _STRETCHES[_STRETCHES >= 1]
        ends, losses = [], []
        for sign, extremes, limit in zip((-1, 1), self._extremes, limits, strict=True):
            ends.append(np.minimum(extremes[-1] * stretches, sign * limit))
            clipped = np.maximum(sign * numbers - ends[-1][:, None], 0)
            losses.append(clipped**2 @ counts + _unseen_loss(extremes, ends[-1]))
        rounding = (np.add.outer(*ends) / _STEPS) ** 2 / 12 * counts.sum()
        errors = np.add.outer(*losses) + rounding
        below, above = np.unravel_index(errors.argmin(), errors.shape)
        return -float(ends[0][below]), float(ends[1][above])


def _unseen_loss(extremes: Array, ends: Array) -> Array | float:
    """The squared error of clipping, at each end, one row that goes beyond all those seen.

    As many rows again would hold about one such. Its excess is taken to be exponential, with the
    mean by which the most extreme rows exceed the next.
    """
    excess = float(np.mean(extremes[1:] - extremes[0])) if len(extremes) > 1 else 0
    if not excess:
        return 0.0
    room = ends - extremes[-1]
    beyond = 2 * excess**2 * np.exp(-np.maximum(room, 0) / excess)
    return np.asarray(np.where(room < 0, (excess - room) ** 2 + excess**2, beyond))


def grid_over(low: float, high: float, bounds: Bounds = UNBOUNDED) -> ops.FakeQuantize:
    """A grid from about `low` to `high` that holds 0 exactly, and nothing outside `bounds`."""
    if low == high:  # always 0 in calibration, so any grid would do
        low, high = -1.0, 1.0
    low, high = max(low, bounds[0]), min(high, bounds[1])
    below = round(_STEPS * -low / (high - low))
    above = _STEPS - below
    scale = max(-low / below if below else 0, high / above if above else 0)
    scale = min(scale, (high - low) / (_STEPS - 1))
    scale = min(
        scale, -bounds[0] / below if below else scale, bounds[1] / above if above else scale
    )
    shortest = float(str(np.float32(max(scale, SMALLEST_SCALE))))
    return ops.FakeQuantize(shortest, LOWEST + below)


@dataclass(eq=False)
class Span:
    """The FakeQuantize nodes that must have one grid, and what decides it."""

    grid: ops.FakeQuantize
    seen: Histogram | None = None
    """None if the grid is fixed."""
    bounds: Bounds = UNBOUNDED
    """Those of a ReLU that the grid stands in for."""
    may_clip: bool = False
    limits: Bounds = UNBOUNDED
    """Past these, no reader tells one value from another."""
    nodes: list[Node] = field(default_factory=list)
