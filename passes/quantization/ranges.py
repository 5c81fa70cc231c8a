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
_DROPPED_BITS = 17
_SHRINKS = np.linspace(1, 0.3, 36)


class Histogram:
    """Counts numbers by the first bits of their float32 form, so it needs no range in advance."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._counts = np.zeros(1 << 32 - _DROPPED_BITS, np.float32)

    def add(self, x: Array) -> None:
        self.low = float(np.minimum(self.low, x.min()))
        self.high = float(np.maximum(self.high, x.max()))
        bins = x.ravel("K").view(np.uint32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=len(self._counts))

    @property
    def width(self) -> float:
        return self.high - self.low

    def best_range(self) -> Bounds:
        """The range with the least squared error, from rounding inside it and clipping outside."""
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        middles = (bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(np.float32)
        numbers = middles.astype(np.float64).clip(self.low, self.high)
        counts = self._counts[bins] * (np.abs(numbers) > SMALLEST_SCALE)  # zero is always exact
        lows, highs = self.low * _SHRINKS[:, None], self.high * _SHRINKS[:, None]
        below = np.maximum(lows - numbers, 0) ** 2 @ counts
        above = np.maximum(numbers - highs, 0) ** 2 @ counts
        rounding = ((highs.T - lows) / _STEPS) ** 2 / 12 * counts.sum()
        errors = below[:, None] + above + rounding
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return lows[low].item(), highs[high].item()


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
    """None if the grid is not to be clipped."""
    bounds: Bounds = UNBOUNDED
    """Those of a ReLU that the grid stands in for."""
    nodes: list[Node] = field(default_factory=list)
