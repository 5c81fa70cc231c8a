"""Writes a matrix as SystemML and SystemDS read it: csv, with its metadata in a file beside it."""

import functools
import json

import numpy as np

from kcc.backends.output import Destination
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Origin, Weight

_BLOCK_ELEMENTS = 1 << 16
_MIN_EXPONENT, _MAX_EXPONENT = -46, 39
_METADATA_BYTES = 90


def write_matrix(destination: Destination, relative_path: str, array_2d: Array) -> None:
    """Writes `relative_path` and `relative_path.mtd`. Float32 and integers are written exactly."""
    rows, columns = array_2d.shape
    with destination.open(relative_path) as file:
        step = max(_BLOCK_ELEMENTS // columns, 1)
        for start in range(0, rows, step):
            block = array_2d[start : start + step]
            if block.dtype.kind == "i":
                np.savetxt(file, block, "%d", ",")
            else:
                file.write(_csv(np.ascontiguousarray(block, np.float32)))
    write_metadata(destination, relative_path, (rows, columns), format="csv")


def estimated_bytes(weight: Weight) -> int:
    """About the size of its two files. A zero is much shorter than another number."""
    return _METADATA_BYTES + 2 * weight.size + 27 * _nonzeros(weight) // 2


def _nonzeros(weight: Weight) -> int:
    """Reads no weight of the model's. What is larger than its sources is taken to be spread out."""
    if weight.recipe:
        return min(weight.size, sum(map(_nonzeros, weight.recipe[1])))
    return weight.size if weight.origin is Origin.MODEL else int(np.count_nonzero(weight.read()))


def write_metadata(
    destination: Destination, relative_path: str, shape: tuple[int, int], **facts: str | int
) -> None:
    metadata = {"data_type": "matrix", "value_type": "double", **facts}
    text = json.dumps({**metadata, "rows": shape[0], "cols": shape[1]})
    destination.write_text(f"{relative_path}.mtd", text + "\n")


def _csv(block: Array) -> bytes:
    """Builds "-1.23456789e-01," from four table look-ups, several times faster than `%.9g`.

    Unused bytes of a number's 16 are NUL, and are deleted at the end.
    """
    heads, middles, tails, exponents, scales = _tables()
    values = block.reshape(-1)
    ordinary = np.isfinite(values) & (values != 0)
    size = np.where(ordinary, np.abs(values), 1).astype(np.float64)
    exponent = np.floor(np.log10(size)).astype(np.intp) - _MIN_EXPONENT
    digits = np.rint(size * scales[exponent]).astype(np.int32)
    carried = digits >= 10**9
    digits[carried] //= 10
    head, rest = np.divmod(digits, 10**7)
    middle, tail = np.divmod(rest, 1000)
    words = [heads[head + 100 * (values < 0)], middles[middle], tails[tail]]
    cells = np.stack([*words, exponents[exponent + carried]], 1).view(np.uint8)
    if not ordinary.all():
        special = {"0": values == 0, "NaN": np.isnan(values)}
        special |= {"Infinity": values == np.inf, "-Infinity": values == -np.inf}
        for text, where in special.items():
            cells[where, :15] = np.frombuffer(text.encode().ljust(15, b"\0"), np.uint8)
    cells.reshape(len(block), -1)[:, -1] = ord("\n")
    return cells.tobytes().translate(None, b"\0")


@functools.cache
def _tables() -> tuple[Array, ...]:
    powers = range(_MIN_EXPONENT, _MAX_EXPONENT + 1)
    texts = (
        [f"{sign}{n // 10}.{n % 10}" for sign in "\0-" for n in range(100)],
        [f"{n:04}" for n in range(10000)],
        [f"{n:03}e" for n in range(1000)],
        [f"{power:+03}," for power in powers],
    )
    words = [np.frombuffer("".join(table).encode(), np.uint32) for table in texts]
    return (*words, np.array([10.0 ** (8 - power) for power in powers]))
