"""Seeks in a protobuf file that is too large to parse whole.

Damage raises ValueError or IndexError.
"""

from __future__ import annotations

from kcc.compiler.keras.containers.blob import Blob

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_HEADER_BYTES = 20
_MAX_FIELDS_SKIPPED = 10_000


def varint(data: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, position
    raise ValueError("a number never ends")


def _field(header: bytes) -> tuple[int, int, int]:
    """The number of the field that `header` starts with, and where its bytes start and end."""
    key, position = varint(header, 0)
    number, kind = key >> 3, key & 7
    if kind in _FIXED_SIZES:
        return number, position, position + _FIXED_SIZES[kind]
    if kind not in (_VARINT, _DELIMITED):
        raise ValueError(f"a field is of unknown kind {kind}")
    value, position = varint(header, position)
    return number, position, position + (value if kind == _DELIMITED else 0)


def field_of_file(blob: Blob, wanted: int) -> Blob | None:
    """The first such field of a message on disk, found without reading those before it."""
    position = 0
    for _ in range(_MAX_FIELDS_SKIPPED):
        if position == blob.size:
            return None
        header = blob.read(position, min(_MAX_HEADER_BYTES, blob.size - position))
        number, start, end = _field(header)
        if number == wanted:
            return blob.part(position + start, end - start, blob.label)
        position += end
    raise ValueError("a message has too many fields")
