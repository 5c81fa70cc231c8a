"""Places buffers in one block of memory, so that those alive at the same time do not overlap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kcc.backends.c.tensors import Buffer
from kcc.compiler.ir.types import Array

CACHE_LINE = 64
_GIVEN_ALIGNMENT = 16
_MOST_ROUNDS = 32


class Lifetime(NamedTuple):
    """The first and the last call that need a buffer."""

    first: int
    last: int


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    """From the first cache line that starts in the arena."""
    bytes: int
    most_alive: int
    """The most bytes that are alive at once, which no plan can beat."""


def plan_arena(lifetimes: Mapping[Buffer, Lifetime]) -> Arena:
    """The largest buffers go first. If that leaves holes, it tries again with the highest first."""
    buffers = [buffer for buffer in lifetimes if buffer.is_in_arena]
    if not buffers:
        return Arena({}, _GIVEN_ALIGNMENT, 0)
    sizes = np.array([-(-buffer.bytes // CACHE_LINE) * CACHE_LINE for buffer in buffers])
    first, last = np.array([lifetimes[buffer] for buffer in buffers]).T
    changes = np.zeros(last.max() + 2, np.int64)
    np.add.at(changes, first, sizes)
    np.add.at(changes, last + 1, -sizes)
    most_alive = int(changes.cumsum().max())
    order, plans = np.argsort(-sizes, kind="stable").tolist(), []
    for _ in range(max(min(_MOST_ROUNDS, 4096 // len(buffers)), 1)):
        plans.append(_first_fit(order, sizes, first, last))
        ends = plans[-1] + sizes
        if ends.max() == most_alive:
            break
        order.insert(0, order.pop(order.index(ends.argmax())))
    best = min(plans, key=lambda offsets: (offsets + sizes).max())
    total = int((best + sizes).max()) + CACHE_LINE - _GIVEN_ALIGNMENT
    return Arena(dict(zip(buffers, best.tolist(), strict=True)), total, most_alive)


def _first_fit(order: list[int], sizes: Array, first: Array, last: Array) -> Array:
    """Puts each buffer at the lowest offset that is clear of those already placed."""
    offsets = np.full(len(sizes), -1)
    for index in order:
        (others,) = np.nonzero((offsets >= 0) & (first <= last[index]) & (last >= first[index]))
        lowest, needed = 0, sizes[index]
        for offset, size in sorted(
            zip(offsets[others].tolist(), sizes[others].tolist(), strict=True)
        ):
            if offset - lowest >= needed:
                break
            lowest = max(lowest, offset + size)
        offsets[index] = lowest
    return offsets
