"""A DML script under construction. Every tensor is a matrix of its elements in row-major order."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kcc.backends.common.dispatch import Writers
from kcc.backends.common.names import Names, identifier
from kcc.backends.systemds import text
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Dim, Shape, product, static
from kcc.compiler.ir.weights import Weight

_SPARK_BLOCK = 1000


class Matrix(NamedTuple):
    """A variable, a call, an index, or any other expression in one pair of brackets."""

    code: str
    rows: Dim
    columns: Dim

    def __str__(self) -> str:
        return self.code

    def view(self, rows: Dim, columns: Dim) -> Matrix:
        if (rows, columns) == (self.rows, self.columns):
            return self
        code = self.code
        if isinstance(columns, int) and (width := _safe_width(self.columns, columns)):
            code = text.filled(code, rows * (columns // width), width)
        return Matrix(text.filled(code, rows, columns), rows, columns)

    def split(self, shape: Shape, axis: int) -> Matrix:
        """As a tensor of `shape`, with the axes before `axis` down the rows."""
        return self.view(product(shape[:axis]), product(shape[axis:]))


writes = Writers(Matrix)


def _safe_width(before: Dim, after: int) -> int | None:
    """A width to reshape to first. On Spark, SystemDS fails with "Missing result block" if a run
    of cells passes right through the second of two column blocks, and on into the next row.
    """
    if not _SPARK_BLOCK < after < 2 * _SPARK_BLOCK:
        return None
    if isinstance(before, int) and before > 1 and after % before == 0:
        return None
    return next((width for width in range(_SPARK_BLOCK, 1, -1) if after % width == 0), None)


class Script:
    def __init__(self) -> None:
        self.names = Names(identifier, text.RESERVED.split())
        self.lines: list[str] = []
        self.weights: dict[str, Weight] = {}
        """By file name, without the suffix."""
        self.reads: list[str] = []
        self.values: dict[Value, Matrix] = {}
        self.base = "x"
        """What new variables are named after."""
        self.used: list[str] = []
        """The weight files used since the caller last cleared this."""
        self.extra_work: list[Dim] = []
        """Likewise the multiply-adds of products that stand in for something cheaper."""
        self._files = Names(identifier, ignore_case=True)
        self._stored: dict[Any, tuple[Matrix, str]] = {}
        self._indent = ""

    def __getitem__(self, value: Value) -> Matrix:
        """A variable that holds the value, in whatever shape it has."""
        return (
            self.split(value, min(1, value.rank - 1)) if value.is_constant else self.values[value]
        )

    def translate(self, node: Node) -> None:
        """Adds the node's lines, which leave each result in a variable."""
        self.values.update(
            zip(node.results, map(self.named, writes.write(node, self)), strict=True)
        )

    def view(self, value: Value, rows: Dim, columns: Dim) -> Matrix:
        if not value.is_constant:
            return self.values[value].view(rows, columns)
        weight = value.weight.reshape(*static((rows, columns)))
        return self.store(weight, key=(value.weight, rows, columns))

    def split(self, value: Value, axis: int) -> Matrix:
        """The value with the axes before `axis` down the rows, and the others along the columns."""
        return self.view(value, product(value.shape[:axis]), product(value.shape[axis:]))

    def bias(self, value: Value, axis: int) -> Matrix:
        """A row (`axis` 0) or a column (1), named for its layer whatever was folded into it."""
        weight = value.weight.reshape(*((-1, 1) if axis else (1, -1)))
        return self.store(weight, "bias", (value.weight, *weight.shape))

    def scalar(self, value: Value) -> float | None:
        if value.is_constant and value.weight.size == 1:
            return float(value.weight.read().item())
        return None

    def store(self, weight: Weight, role: str = "", key: Any = None) -> Matrix:
        """A matrix in `weights/`. One with a `key` is stored once."""
        key = key or weight
        if key not in self._stored:
            own = f"{self.base}_{role or 'constant'}"
            file = self._files.fresh(own if role else weight.name or own)
            matrix = Matrix(self.names.fresh(file), *weight.shape[:2])
            self.weights[file] = weight if weight.dtype.kind == "i" else weight.astype(np.float32)
            self.reads.append(f'{matrix} = read($weights + "/{file}.mtx")')
            self._stored[key] = matrix, file
        matrix, file = self._stored[key]
        self.used.append(file)
        return matrix

    def line(self, code: str) -> None:
        self.lines.append(self._indent + code if code else "")

    def let(self, code: object, rows: Dim, columns: Dim, role: str = "") -> Matrix:
        """A new variable."""
        name = self.names.fresh(f"{self.base}_{role}" if role else self.base)
        self.line(f"{name} = {code}")
        return Matrix(name, rows, columns)

    def like(self, model: Matrix, code: object, role: str = "") -> Matrix:
        return self.let(code, model.rows, model.columns, role)

    def named(self, matrix: Matrix, role: str = "") -> Matrix:
        """`matrix` as a variable, to index it or to use it twice."""
        if matrix.code.isidentifier():
            return matrix
        bare = matrix.code[1:-1] if matrix.code.startswith("(") else matrix.code
        return self.like(matrix, bare, role)

    @contextlib.contextmanager
    def loop(self, role: str, first: int, last: int) -> Iterator[str]:
        counter = self.names.fresh(role)
        self.line(f"for ({counter} in {first}:{last}) {{")
        self._indent += "  "
        yield counter
        self._indent = self._indent[:-2]
        self.line("}")


def block(counter: str, width: Dim) -> str:
    """The index range of the `counter`-th block of `width` rows or columns."""
    count = text.size(width)
    return counter if width == 1 else f"(({counter}-1)*{count}+1):({counter}*{count})"
