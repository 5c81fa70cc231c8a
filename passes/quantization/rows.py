"""Calibration data in batches, with some rows held back. Only one batch is ever in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Graph, Port
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.types import BATCH, Array, DType, shapes_fit
from kcc.passes.quantization.options import CalibrationData

# A prime, so that rows whose classes take turns are held back from every class.
_HOLD_ONE_IN = 7
_MOST_HELD = 256
_BATCH_ELEMENTS = 1 << 19
_LARGEST_BATCH, _SAMPLE_ROWS = 256, 8


class Rows:
    """Reads the data once when it is made, to refuse what does not fit before any long work."""

    def __init__(
        self, graph: Graph, data: CalibrationData, progress: Callable[[str], None]
    ) -> None:
        self.name = data.name
        self._data, self._progress = data, progress
        self._graph = graph.copy()
        self._ports = [port for port in graph.inputs if not port.state]
        self.count = longest = 0
        progress(f"reading {self.name}")
        for arrays in data.read(self._ports):
            self._check(arrays)
            self.count += len(arrays[0])
            longest = max(longest, *(size for x in arrays for size in (1, *x.shape[1:])))
        if not self.count:
            raise InputError(f"{self.name} has no rows; give a hundred or so typical inputs")
        self._stride = max(_HOLD_ONE_IN, self.count // _MOST_HELD | 1)
        self.held = self.count // self._stride
        sizes = [
            math.prod(d if isinstance(d, int) else 1 if d == BATCH else longest for d in x.shape)
            for node in graph.nodes()
            for x in node.results
            if not x.is_constant
        ]
        self.elements = sum(sizes)
        """About how many numbers the model computes for one row."""
        self._batch = min(max(_BATCH_ELEMENTS // max(sizes), 1), _LARGEST_BATCH)

    def for_fitting(self, activity: str) -> Iterator[list[Array]]:
        return self._batches(activity, self.count - self.held, held=False)

    def for_testing(self, activity: str, limit: int | None = None) -> Iterator[list[Array]]:
        """The rows that were held back; or all, if there are too few to spare any."""
        count = self.held or self.count
        return self._batches(activity, min(count, limit or count), held=bool(self.held))

    def sample(self) -> list[Array]:
        """One small batch."""
        return next(self._batches("reading", min(self.count - self.held, _SAMPLE_ROWS), held=False))

    def _batches(self, activity: str, total: int, held: bool) -> Iterator[list[Array]]:
        def shapes(row: list[Array]) -> list[tuple[int, ...]]:
            return [x.shape for x in row]

        batch: list[list[Array]] = []
        rows = (r for i, r in enumerate(self._rows(), 1) if (i % self._stride == 0) == held)
        for done, row in zip(range(total), rows, strict=False):
            if batch and (len(batch) == self._batch or shapes(row) != shapes(batch[0])):
                yield [np.concatenate(parts) for parts in zip(*batch, strict=True)]
                batch = []
            if not batch:
                self._progress(f"{activity}: row {done + 1:,} of {total:,}")
            batch.append(row)
        yield [np.concatenate(parts) for parts in zip(*batch, strict=True)]

    def _rows(self) -> Iterator[list[Array]]:
        """A row of every input. A stateful model's states are carried from each to the next."""
        graph = self._graph
        states = {
            port.state: np.zeros([d if isinstance(d, int) else 1 for d in port.keras_type.shape])
            for port in graph.inputs
            if port.state
        }
        for arrays in self._data.read(self._ports):
            for index in range(len(arrays[0])):
                given = (x[index : index + 1].copy() for x in arrays)
                row = [states[port.state] if port.state else next(given) for port in graph.inputs]
                yield row
                if states:
                    results = zip(graph.outputs, evaluate(graph, row), strict=True)
                    states = {port.state: y for port, y in results if port.state}

    def _check(self, arrays: list[Array]) -> None:
        for port, x in zip(self._ports, arrays, strict=True):
            if problem := self._why_unfit(port, x):
                raise InputError(f"{self.name}: input {port.name!r} {problem}")
        if len({len(x) for x in arrays}) > 1:
            raise InputError(f"{self.name}: give every input the same number of rows")

    def _why_unfit(self, port: Port, x: Array) -> str | None:
        wanted = port.keras_type
        if not shapes_fit(x.shape, wanted.shape) or 0 in x.shape[1:]:
            return f"needs rows of shape {wanted.shape[1:]}, not {x.shape[1:]}"
        is_bad = ~(np.abs(x.astype(np.float64)) <= np.finfo(np.float32).max)
        if is_bad.any():
            row = self.count + np.argwhere(is_bad)[0][0]
            return f"is NaN or infinite in row {row}; drop such rows, or fill them as in training"
        if wanted.dtype is not DType.FLOAT32:
            with np.errstate(invalid="ignore"):
                changed = x[x.astype(wanted.dtype) != x]
            if changed.size:
                return f"takes {wanted.dtype}, which cannot hold {changed[0]:g}"
        return None
