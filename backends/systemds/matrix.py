"""Every tensor is a DML matrix of its elements in row-major order."""

from __future__ import annotations

from typing import NamedTuple

from kcc.backends.systemds import text
from kcc.compiler.ir.types import Dim, Shape, product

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


def _safe_width(before: Dim, after: int) -> int | None:
    """A width to reshape to first. On Spark, SystemDS fails with "Missing result block" if a run
    of cells passes right through the second of two column blocks, and on into the next row.
    """
    if not _SPARK_BLOCK < after < 2 * _SPARK_BLOCK:
        return None
    if isinstance(before, int) and before > 1 and after % before == 0:
        return None
    return next((width for width in range(_SPARK_BLOCK, 1, -1) if after % width == 0), None)


def block(counter: str, width: Dim) -> str:
    """The index range of the `counter`-th block of `width` rows or columns."""
    count = text.size(width)
    return counter if width == 1 else f"(({counter}-1)*{count}+1):({counter}*{count})"
