"""How numbers, sizes and a model's names are spelt in DML. A model's text enters only here."""

import math
import re

import numpy as np

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Dim

RESERVED = """N if else for parfor while in function externalFunction implemented return
    source setwd as ifdef TRUE FALSE PI INF Inf NaN NA matrix Matrix frame Frame list List scalar
    int Int integer Integer double Double string String boolean Boolean unknown Unknown"""


def comment(text: str) -> str:
    """`text` with all but plain characters escaped, so that it can only be read as a comment."""
    return re.sub(r"[^A-Za-z0-9_./ -]", lambda found: f"\\u{ord(found[0]):04x}", text[:200])


def number(value: float, exact: bool = False) -> str:
    """The shortest literal for a float32, or its exact value."""
    if math.isnan(value):
        return "(0/0)"
    if math.isinf(value):
        return "(1/0)" if value > 0 else "(-1/0)"
    if value == int(value) and abs(value) < 2**31:
        text = str(int(value))
    elif value == int(value) and abs(value) <= 2**63 and float(np.float32(value)) != value:
        text = repr(float(value))  # an integer, which a double holds better
    else:
        text = repr(float(np.float32(value))) if exact else str(np.float32(value))
    return f"({text})" if value < 0 else text


def is_expressible(dim: Dim) -> bool:
    return isinstance(dim, int) or (set(dim.names) == set(BATCH.names) and not dim.offset)


def size(dim: Dim) -> str:
    if not is_expressible(dim):
        raise UnsupportedError("its sizes must be known; give them with --input-shape")
    if isinstance(dim, int):
        return str(dim)
    return "*".join(["N"] * len(dim.names) + [str(dim.scale)] * (dim.scale != 1))


def times_channels(x: object, column: object, channels: Dim, cells: Dim) -> str:
    """In place of `bias_multiply`, which leaves some sparse matrices unscaled without a word."""
    spread = f"{column} %*% {filled('1', 1, cells)}"
    return f"{x} * {filled(spread, 1, channels * cells)}"


def filled(value: str, rows: Dim, columns: Dim) -> str:
    """`matrix()` fills with a number, and reshapes a matrix row by row."""
    return f"matrix({value}, rows={size(rows)}, cols={size(columns)})"
