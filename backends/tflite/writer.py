"""Writes the flatbuffer. Only its tables are built in memory; the weights are streamed after it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from kcc.backends.common.shapes import declared_sizes
from kcc.backends.common.tensors import write_array
from kcc.backends.tflite import schema
from kcc.backends.tflite.schema import Operator, Subgraph, Tensor
from kcc.backends.tflite.versions import version
from kcc.compiler.ir.weights import Weight

MAX_FLATBUFFER_BYTES = 2**31 - 1
_ALIGNMENT = 16
_SCHEMA_VERSION = 3
_OFFSET = "UOffsetTRelative"

Fields = Mapping[int, tuple[str, Any]]
"""A table: for each slot, the type as the Builder's methods spell it, and the value."""


class File:
    """The tables of a model, and where each weight will lie.

    A Buffer points at a vector after the tables. If `is_huge`, that would be out of a flatbuffer's
    reach, so it gives a position in the file and a size instead.
    """

    def __init__(self, subgraphs: Sequence[Subgraph], is_huge: bool = False) -> None:
        self.is_huge = is_huge
        self._subgraphs = subgraphs
        self._builder = flatbuffers.Builder(1 << 16)
        self._vectors: dict[tuple[Any, ...], int] = {}
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: dict[Weight, int] = {}
        self._pointers: list[int] = []
        """For each weight, how far from the end of the tables its pointer lies."""
        self._builder.Finish(self._model(), b"TFL3")
        self._head: bytearray = self._builder.Output()
        self._starts: list[int] = []
        end = len(self._head)
        for weight, from_end in zip(self._buffers, self._pointers, strict=True):
            start = end + 4 + -(end + 4) % _ALIGNMENT  # after the vector's length
            self._starts.append(start)
            end, pointer = start + _bytes(weight), len(self._head) - from_end
            if is_huge:
                struct.pack_into("<Q", self._head, pointer, start)
            elif end <= MAX_FLATBUFFER_BYTES:
                struct.pack_into("<I", self._head, pointer, start - 4 - pointer)
        self.size = end + _ALIGNMENT  # XNNPACK may read a little past a tensor's end

    @staticmethod
    def of(subgraphs: Sequence[Subgraph], limit: int) -> File:
        """A plain flatbuffer if that takes at most `limit` bytes, since Micro reads no other."""
        plain = File(subgraphs)
        return plain if plain.size <= limit else File(subgraphs, is_huge=True)

    @property
    def versions(self) -> dict[str, int]:
        """Each builtin in the file, with the highest version that it needs."""
        return dict(sorted(self._codes))

    def write(self, file: BinaryIO) -> None:
        end = file.write(self._head)
        for weight, start in zip(self._buffers, self._starts, strict=True):
            length = struct.pack("<I", 0 if self.is_huge else _bytes(weight))
            file.write(length.rjust(start - end, b"\0"))
            write_array(file, weight.read(), weight.dtype.newbyteorder("<"))
            end = start + _bytes(weight)
        file.write(bytes(self.size - end))

    def _model(self) -> int:
        subgraphs = self._tables(map(self._subgraph, self._subgraphs))
        codes = self._tables(self._code(*key) for key in self._codes)
        buffers = self._tables([self._table({}), *map(self._buffer, self._buffers)])
        signatures = self._tables([self._signature(self._subgraphs[0])])
        fields = {1: codes, 2: subgraphs, 3: self._text("kcc"), 4: buffers, 7: signatures}
        return self._table({0: ("Uint32", _SCHEMA_VERSION), **fields})

    def _subgraph(self, graph: Subgraph) -> int:
        numbers = _numbered(graph)
        tensors = self._tables(map(self._tensor, numbers))
        inputs, outputs = (self._ints(numbers[x] for x in s) for s in (graph.inputs, graph.outputs))
        operators = self._tables(self._operator(each, numbers) for each in graph.operators)
        return self._table({0: tensors, 1: inputs, 2: outputs, 3: operators})

    def _tensor(self, tensor: Tensor) -> int:
        # Micro cannot resize, so the sizes that it reads are those of a batch of one.
        usual = (x if isinstance(x, int) else 1 for x in schema.with_batch(tensor.shape, 1))
        fields = {
            0: self._ints(usual),
            1: ("Int8", schema.TYPES[tensor.dtype]),
            3: self._text(tensor.name),
            5: ("Bool", tensor.is_variable),
            8: ("Bool", not tensor.shape),  # tells a scalar from an unknown rank
        }
        if tensor.weight is not None:
            fields[2] = ("Uint32", self._buffers.setdefault(tensor.weight, len(self._buffers) + 1))
        if grid := tensor.quantization:
            scales, zeros = self._array(grid.scales, "<f4"), self._array(grid.zero_points, "<i8")
            fields[4] = (_OFFSET, self._table({2: scales, 3: zeros, 6: ("Int32", grid.axis)}))
        if -1 in (signature := declared_sizes(tensor.shape)):
            fields[7] = self._ints(signature)
        return self._table(fields)

    def _operator(self, operator: Operator, numbers: Mapping[Tensor, int]) -> int:
        code = self._codes.setdefault((operator.kind, version(operator)), len(self._codes))
        fields = {
            0: ("Uint32", code),
            1: self._ints(numbers[x] if x else -1 for x in operator.inputs),
            2: self._ints(numbers[x] for x in operator.outputs),
        }
        builtin = schema.BUILTINS[operator.kind]
        if builtin.tag:
            slots = builtin.fields.split()
            options = {slots.index(k): self._option(k, v) for k, v in operator.options.items()}
            fields |= {3: ("Uint8", builtin.tag), 4: (_OFFSET, self._table(options))}
        return self._table(fields)

    def _option(self, name: str, value: float | tuple[int, ...] | Subgraph) -> tuple[str, Any]:
        if isinstance(value, tuple):
            return self._ints(value)
        number = self._subgraphs.index(value) if isinstance(value, Subgraph) else value
        return schema.FIELD_TYPES.get(name, "Int32"), number

    def _code(self, kind: str, needed: int) -> int:
        code = schema.BUILTINS[kind].code
        return self._table({0: ("Int8", min(code, 127)), 2: ("Int32", needed), 3: ("Int32", code)})

    def _buffer(self, weight: Weight) -> int:
        builder = self._builder
        builder.StartObject(3)
        if self.is_huge:
            builder.PrependUint64Slot(2, _bytes(weight), 0)
            builder.PrependUint64Slot(1, 1, 0)
        else:
            builder.PrependUint32Slot(0, 1, 0)
        self._pointers.append(builder.Offset())
        return int(builder.EndObject())

    def _signature(self, graph: Subgraph) -> int:
        numbers = _numbered(graph)
        inputs, outputs = (
            self._tables(self._table({0: self._text(x.name), 1: ("Uint32", numbers[x])}) for x in s)
            for s in (graph.inputs, graph.outputs)
        )
        return self._table({0: inputs, 1: outputs, 2: self._text("serving_default")})

    def _table(self, fields: Fields) -> int:
        """A field that is 0 is left out. Wide ones go first, which saves padding."""
        self._builder.StartObject(max(fields, default=-1) + 1)
        for slot, (kind, value) in sorted(fields.items(), key=lambda x: _is_byte(x[1][0])):
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, 0)
        return int(self._builder.EndObject())

    def _tables(self, tables: Iterable[int]) -> tuple[str, Any]:
        offsets = list(tables)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return _OFFSET, self._builder.EndVector()

    def _text(self, text: str) -> tuple[str, Any]:
        return _OFFSET, self._builder.CreateString(text)

    def _array(self, numbers: Any, dtype: str) -> tuple[str, Any]:
        """Equal vectors are stored once."""
        array = np.asarray(numbers, dtype).reshape(-1)
        if (key := (dtype, array.tobytes())) not in self._vectors:
            self._vectors[key] = self._builder.CreateNumpyVector(array)
        return _OFFSET, self._vectors[key]

    def _ints(self, numbers: Iterable[int]) -> tuple[str, Any]:
        return self._array(list(numbers), "<i4")


def _numbered(graph: Subgraph) -> dict[Tensor, int]:
    return {tensor: number for number, tensor in enumerate(graph.tensors())}


def _is_byte(kind: str) -> bool:
    return kind in ("Int8", "Uint8", "Bool")


def _bytes(weight: Weight) -> int:
    return weight.size * weight.dtype.itemsize
