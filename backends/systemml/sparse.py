"""Matrices of doubles that are mostly zero, which SystemML reads and multiplies as such."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from kcc.backends.common.matrices import write_metadata
from kcc.backends.output import Destination
from kcc.compiler.ir.types import Array

Entries: TypeAlias = tuple[Array, Array, Array | float]
"""Rows, columns and values, which broadcast to one shape."""

_LINES_AT_ONCE = 1 << 16


class Sparse(NamedTuple):
    """Its entries are made when they are needed. Those in one place add up."""

    shape: tuple[int, int]
    parts: Callable[[], Iterable[Entries]]
    stated_entries: int = 0
    """How many there are, where making them would read a model's weight."""

    @staticmethod
    def of(array: Array) -> Sparse:
        rows, columns = np.nonzero(array)
        return Sparse((len(array), array.shape[1]), lambda: [(rows, columns, array[rows, columns])])

    def count_entries(self) -> int:
        return self.stated_entries or sum(np.broadcast(*part).size for part in self.parts())

    def entries(self) -> tuple[Array, Array, Array]:
        """Row by row, each place once. The first place is always there, so no file is empty."""
        corner: Entries = np.array(0), np.array(0), 0.0
        parts = [np.broadcast_arrays(*part) for part in (corner, *self.parts())]
        rows, columns, values = (np.concatenate([p[i].ravel() for p in parts]) for i in range(3))
        places, which = np.unique(rows * self.shape[1] + columns, return_inverse=True)
        rows, columns = np.divmod(places, self.shape[1])
        return rows, columns, np.bincount(which, values)

    def read(self) -> Array:
        rows, columns, values = self.entries()
        dense = np.zeros(self.shape)
        dense[rows, columns] = values
        return dense

    def write(self, destination: Destination, relative_path: str) -> None:
        """In Matrix Market's format. Every double reads back exactly."""
        rows, columns, values = self.entries()
        banner = "%%MatrixMarket matrix coordinate real general"
        with destination.open(relative_path) as file:
            file.write(f"{banner}\n{self.shape[0]} {self.shape[1]} {len(values)}\n".encode())
            for start in range(0, len(values), _LINES_AT_ONCE):
                part = np.s_[start : start + _LINES_AT_ONCE]
                fields = (
                    (rows[part] + 1).tolist(),
                    (columns[part] + 1).tolist(),
                    values[part].tolist(),
                )
                lines = itertools.starmap("{} {} {!r}\n".format, zip(*fields, strict=True))
                file.write("".join(lines).replace("inf", "Infinity").replace("nan", "NaN").encode())
        # Without the count, SystemML plans for a dense matrix, and hands a large one to Spark.
        count = int(np.count_nonzero(values))
        write_metadata(destination, relative_path, self.shape, format="mm", nnz=count)
