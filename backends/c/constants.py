"""Writes a constant array: as numbers, or as a string of bytes, which builds far faster."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kcc.backends.c import text
from kcc.backends.c.tensors import Buffer
from kcc.compiler.ir.types import Array

SOURCE_BYTES_PER_BYTE = 3.5
_NUMBERS_IN_A_LINE = 8
_BYTES_IN_A_LINE = 1024
_BYTES_AT_ONCE = 1 << 20

# Three octal digits, so that no next character can continue an escape. "??" starts a trigraph.
_ESCAPES = np.array(
    [
        bytes([byte]) if 32 <= byte < 127 and chr(byte) not in '"\\?' else b"\\%03o" % byte
        for byte in range(256)
    ],
    "S4",
)

STRING_CHECKS = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "These weights are little-endian. Run kcc again with --weights-as-numbers."
#endif
#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif
"""


def as_numbers(buffer: Buffer) -> Iterator[bytes]:
    data = _data(buffer)
    yield f"static const {buffer.c_type} {buffer.name}[{buffer.count}] ALIGNED = {{\n".encode()
    for start in range(0, len(data), _BYTES_AT_ONCE):
        words = _literals(data[start : start + _BYTES_AT_ONCE])
        starts = range(0, len(words), _NUMBERS_IN_A_LINE)
        lines = (f"    {', '.join(words[at : at + _NUMBERS_IN_A_LINE])},\n" for at in starts)
        yield "".join(lines).encode()
    yield b"};\n"


def as_string(buffer: Buffer) -> Iterator[bytes]:
    data = _data(buffer)
    raw = data.astype(data.dtype.newbyteorder("<"), copy=False).view(np.uint8)
    members = f"char bytes[{buffer.bytes + 1}]; {buffer.c_type} numbers[{buffer.count}];"
    yield f"#define {buffer.name} (stored_{buffer.name}.numbers)\n".encode()
    yield f"static const union {{ {members} }} stored_{buffer.name} ALIGNED = {{\n".encode()
    for start in range(0, len(raw), _BYTES_AT_ONCE):
        escaped = _ESCAPES.take(raw[start : start + _BYTES_AT_ONCE]).tobytes()
        width = _BYTES_IN_A_LINE * _ESCAPES.itemsize
        lines = (b'"%s"\n' % escaped[at : at + width] for at in range(0, len(escaped), width))
        yield b"".join(lines).translate(None, b"\0")  # NumPy pads the short escapes with zeros
    yield b"};\n"


def _data(buffer: Buffer) -> Array:
    assert buffer.weight is not None
    return buffer.weight.read().ravel()


def _literals(data: Array) -> list[str]:
    if data.dtype.kind != "f":
        least = np.iinfo(np.int64).min  # its digits alone would overflow
        return ["INT64_MIN" if x == least else str(int(x)) for x in data.tolist()]
    if not np.isfinite(data).all():
        return list(map(text.number, data))
    return [f"{digits}f" for digits in data.astype(str).tolist()]
