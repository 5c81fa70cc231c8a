"""Builds a flatbuffer by slot number, with no generated schema, and streams its large vectors."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import flatbuffers
import numpy as np

from kcc.backends.common.tensors import write_array
from kcc.compiler.ir.weights import Weight

MAX_FLATBUFFER_BYTES = 2**31 - 1
_ALIGNMENT = 16
_OFFSET = "UOffsetTRelative"

Field = tuple[str, Any]
"""A type as the Builder's methods spell it, such as "Int8", and a value."""


class _Pointer(NamedTuple):
    from_end: int
    """Where it lies, counted back from the end of the tables."""
    weight: Weight
    is_absolute: bool


class Flatbuffer:
    """Only the tables are held in memory. The weights follow them in the file."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._vectors: dict[tuple[str, bytes], int] = {}
        self._pointers: list[_Pointer] = []

    def table(self, fields: Mapping[int, Field]) -> Field:
        """A field that is 0 is left out. Bytes go last, which saves padding."""
        self._builder.StartObject(max(fields, default=-1) + 1)
        in_order = sorted(fields.items(), key=lambda item: item[1][0] in ("Int8", "Uint8", "Bool"))
        for slot, (kind, value) in in_order:
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, 0)
        return _OFFSET, self._builder.EndObject()

    def tables(self, tables: Iterable[Field]) -> Field:
        offsets = [offset for _, offset in tables]
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return _OFFSET, self._builder.EndVector()

    def text(self, text: str) -> Field:
        return _OFFSET, self._builder.CreateString(text)

    def vector(self, numbers: Iterable[Any], dtype: str = "<i4") -> Field:
        """Equal vectors are stored once."""
        array = np.fromiter(numbers, dtype)
        if (key := (dtype, array.tobytes())) not in self._vectors:
            self._vectors[key] = self._builder.CreateNumpyVector(array)
        return _OFFSET, self._vectors[key]

    def table_of_bytes(self, slot: int, weight: Weight) -> Field:
        """A table whose one field is the weight, as a vector of bytes."""
        self._builder.StartObject(slot + 1)
        self._builder.PrependUint32Slot(slot, 1, 0)
        return self._end_with_pointer(weight, is_absolute=False)

    def table_of_place(self, slot: int, weight: Weight) -> Field:
        """A table with the weight's position in the file and then its size, in 64 bits each."""
        self._builder.StartObject(slot + 2)
        self._builder.PrependUint64Slot(slot + 1, _bytes(weight), 0)
        self._builder.PrependUint64Slot(slot, 1, 0)
        return self._end_with_pointer(weight, is_absolute=True)

    def _end_with_pointer(self, weight: Weight, is_absolute: bool) -> Field:
        """The last field is a placeholder, which `write` fills in."""
        self._pointers.append(_Pointer(self._builder.Offset(), weight, is_absolute))
        return _OFFSET, self._builder.EndObject()

    def finish(self, root: Field, identifier: bytes) -> int:
        """Returns the size that the file will have."""
        self._builder.Finish(root[1], identifier)
        return self._starts()[-1]

    def write(self, file: BinaryIO) -> None:
        head, (*starts, size) = self._builder.Output(), self._starts()
        for pointer, start in zip(self._pointers, starts, strict=True):
            at = len(head) - pointer.from_end
            form, number = ("<Q", start) if pointer.is_absolute else ("<I", start - 4 - at)
            struct.pack_into(form, head, at, number)
        end = file.write(head)
        for (_, weight, is_absolute), start in zip(self._pointers, starts, strict=True):
            length = struct.pack("<I", 0 if is_absolute else _bytes(weight))
            file.write(length.rjust(start - end, b"\0"))
            write_array(file, weight.read(), weight.dtype.newbyteorder("<"))
            end = start + _bytes(weight)
        file.write(bytes(size - end))

    def _starts(self) -> list[int]:
        """Where each weight's data begins, after its length; and then where the file ends."""
        starts, end = [], self._builder.Offset()
        for pointer in self._pointers:
            starts.append(end + 4 + -(end + 4) % _ALIGNMENT)
            end = starts[-1] + _bytes(pointer.weight)
        return [*starts, end + _ALIGNMENT]  # vector instructions may read a little too far


def _bytes(weight: Weight) -> int:
    return weight.size * weight.dtype.itemsize
