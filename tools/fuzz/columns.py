"""Data as people have it: far from zero, huge, tiny or constant, with a kind for each column."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np


class Kind(NamedTuple):
    """Values are spread evenly over `centre` ± `reach`."""

    centre: float
    reach: float
    whole: bool = False


KINDS = {
    "year": Kind(2010, 15, whole=True),
    "latitude": Kind(48.85, 0.08),
    "longitude": Kind(-122.42, 0.15),
    "price": Kind(4.5e5, 4e5),
    "revenue": Kind(5e7, 3e7),
    "pressure": Kind(1013, 12),
    "pixel": Kind(127.5, 127.5, whole=True),
    "trace": Kind(3e-6, 2.5e-6),
    "ratio": Kind(0.5, 0.5),
    "constant": Kind(24, 0),
    "constant year": Kind(2024, 0),
    "unused": Kind(0, 0),
}


def random_columns(random: Random, count: int) -> list[str]:
    """An image or a signal has one kind throughout, and a table has several."""
    if random.random() < 0.3:
        return [random.choice(["pixel", "pixel", "pressure", "trace", "revenue"])] * count
    return random.choices(list(KINDS), k=count)


def draw(random: np.random.Generator, columns: Sequence[str], shape: Sequence[int]) -> np.ndarray:
    """The columns lie along the last axis."""
    centre, reach, whole = np.array([KINDS[name] for name in columns], np.float64).T
    data = centre + reach * random.uniform(-1, 1, shape)
    return np.where(whole, np.round(data), data)


def rescaling(columns: Sequence[str]) -> dict[str, float | list[float]]:
    """The options of a Rescaling that brings each column to between -1 and 1."""
    kinds = [KINDS[name] for name in columns]
    scales = [1 / (kind.reach or kind.centre or 1) for kind in kinds]
    offsets = [-kind.centre * scale for kind, scale in zip(kinds, scales, strict=True)]
    if len(set(columns)) == 1:
        return {"scale": scales[0], "offset": offsets[0]}
    return {"scale": scales, "offset": offsets}
