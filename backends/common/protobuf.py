"""Streams large tensors into a protobuf file, so that the model is never held in a message."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from kcc.backends.common.tensors import write_weight
from kcc.compiler.ir.weights import Weight

MAX_MESSAGE_BYTES = 2**31 - 1

Chunk: TypeAlias = bytes | Weight
"""Part of a message: serialised fields, or a weight's little-endian data, still unread."""


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def byte_size(chunks: Iterable[Chunk]) -> int:
    return sum(len(c) if isinstance(c, bytes) else c.size * c.dtype.itemsize for c in chunks)


def nested(field_number: int, *chunks: Chunk) -> list[Chunk]:
    """A length-delimited field: a message, bytes, or packed fixed-width numbers."""
    return [_varint(field_number << 3 | 2) + _varint(byte_size(chunks)), *chunks]


def write_chunks(file: BinaryIO, chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:
        if isinstance(chunk, bytes):
            file.write(chunk)
        else:
            little_endian: np.dtype[Any] = chunk.dtype.newbyteorder("<")
            write_weight(file, chunk, little_endian)
