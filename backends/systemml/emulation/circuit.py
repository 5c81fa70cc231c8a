"""An LSTM layer as a circuit: the one place where Caffe2DML multiplies two tensors.

At each step a unit computes `c = sigmoid(f) * c + sigmoid(i) * tanh(g)` and shows
`sigmoid(o) * tanh(c)`, where f, i, g and o are affine in the step's input and in what every unit
showed a step before. The engine works in doubles. So any float32, made small enough, passes
through tanh unchanged, and a large logit opens or shuts a gate exactly. A unit is then a product
with up to two sigmoids, or a tanh, or a register.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kcc.backends.systemml.sparse import Entries, Sparse
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

OPEN = 800.0
"""In doubles its sigmoid is exactly 1, and that of its negative is exactly 0."""
STEEP = 1e60
"""Makes a logit past `OPEN` of any float32 but zero."""
TAIL = 40.0
"""Below minus this, `sigmoid` is `exp` to the last bit."""
SMALL = 2.0**-166
"""Any float32 times this passes through tanh unchanged. A unit shows its value times this."""

_I, _F, _O, _G = range(4)


class Term(NamedTuple):
    """The wires from `first` on, times `matrix` if there is one, times `factor`."""

    first: int
    factor: float
    matrix: Weight | None = None


@dataclass(frozen=True)
class Signal:
    """A vector that is affine in a circuit's wires: first its inputs, then its units."""

    size: int
    terms: tuple[Term, ...] = ()
    offset: Array | float = 0.0
    delay: int = 0
    """The steps that it takes to settle, once the inputs and the registers stand still."""

    def __add__(self, other: Signal | float) -> Signal:
        if not isinstance(other, Signal):
            return replace(self, offset=self.offset + other)
        terms, delay = self.terms + other.terms, max(self.delay, other.delay)
        return Signal(self.size, terms, self.offset + other.offset, delay)

    def __sub__(self, other: Signal | float) -> Signal:
        return self + other * -1.0

    def __mul__(self, factor: float) -> Signal:
        terms = tuple(term._replace(factor=term.factor * factor) for term in self.terms)
        return replace(self, terms=terms, offset=self.offset * factor)

    def __matmul__(self, matrix: Weight) -> Signal:
        def times(own: Weight | None) -> Weight:
            shape = (own.shape[0], matrix.shape[1]) if own else ()
            return Weight.compute(np.matmul, shape, own, matrix) if own else matrix

        terms = tuple(term._replace(matrix=times(term.matrix)) for term in self.terms)
        offset = self.offsets @ matrix.read() if np.any(self.offset) else 0.0
        return Signal(matrix.shape[1], terms, offset, self.delay)

    def __getitem__(self, part: slice) -> Signal:
        kept = range(self.size)[part]
        terms = tuple(
            term._replace(matrix=term.matrix[:, part])
            if term.matrix
            else term._replace(first=term.first + kept.start)
            for term in self.terms
        )
        return Signal(len(kept), terms, self.offsets[part], self.delay)

    @property
    def offsets(self) -> Array:
        return np.broadcast_to(self.offset, self.size)

    def widened(self, size: int) -> Signal:
        """One number, repeated."""
        return self if self.size == size else self @ Weight.ones((1, size))

    def entries(self) -> Iterator[Entries]:
        """Its matrix: wires, positions and factors."""
        positions = np.arange(self.size)
        for first, factor, matrix in self.terms:
            if matrix:
                wires = first + np.arange(matrix.shape[0])[:, None]
                yield wires, positions, factor * matrix.read().astype(np.float64)
            else:
                yield first + positions, positions, factor


class Circuit:
    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.units = 0
        self._drives: list[tuple[int, int, Signal]] = []
        """For each gate of each run of units: the first unit, the gate, and what it is given."""

    def input(self, first: int, size: int = 1) -> Signal:
        return Signal(size, (Term(first, 1.0),))

    def gated(self, value: Signal, first: Signal, second: Signal | None = None) -> Signal:
        """`value * sigmoid(first) * sigmoid(second)`."""
        return self._combinational(first, second or Signal(value.size) + OPEN, value * SMALL)

    def tanh(self, x: Signal) -> Signal:
        return self._combinational(Signal(x.size) + math.log(SMALL), Signal(x.size) + OPEN, x)

    def times_small(self, value: Signal, small: Signal, scale: Signal | None = None) -> Signal:
        """`value * small * sigmoid(scale)`, to within `1e-15 + small**3 / 12` times `value`."""
        return (self.gated(value, small, scale) - self.gated(value, small * -1.0, scale)) * 2.0

    def register(self, size: int) -> Signal:
        """Units that start from zero, and do as `latch` tells them."""
        self.units += size
        return Signal(size, (Term(self.inputs + self.units - size, 1 / SMALL),))

    def latch(self, register: Signal, value: Signal, keep: Signal, load: Signal) -> None:
        """At each step it becomes `keep * register + load * value`, for two numbers, 0 or 1."""
        f, i = ((clock.widened(value.size) - 0.5) * (2 * OPEN) for clock in (keep, load))
        self._drive(register, i, f, Signal(value.size) + OPEN, value * SMALL)

    def matrices(self, copies: int = 1) -> list[Sparse]:
        """The layer's weight and bias. Copies lie side by side, and read only their own inputs."""
        copy, units = np.arange(copies)[:, None, None], copies * self.units

        def column(unit: int, gate: int, positions: Array) -> Array:
            return np.asarray(gate * units + copy * self.units + unit + positions)

        def weight() -> Iterator[Entries]:
            for unit, gate, signal in self._drives:
                for wires, positions, values in signal.entries():
                    yield wires + copy * self.inputs, column(unit, gate, positions), values

        def bias() -> Iterator[Entries]:
            for unit, gate, signal in self._drives:
                if np.any(signal.offset):
                    yield np.array(0), column(unit, gate, np.arange(signal.size)), signal.offset

        return [
            Sparse((copies * self.inputs + units, 4 * units), weight),
            Sparse((1, 4 * units), bias),
        ]

    def _combinational(self, i: Signal, o: Signal, g: Signal) -> Signal:
        shown = self.register(g.size)
        self._drive(shown, i, Signal(g.size) - OPEN, o, g)
        return replace(shown, delay=1 + max(i.delay, o.delay, g.delay))

    def _drive(self, shown: Signal, i: Signal, f: Signal, o: Signal, g: Signal) -> None:
        unit = shown.terms[0].first - self.inputs
        self._drives += [(unit, _I, i), (unit, _F, f), (unit, _O, o), (unit, _G, g)]
