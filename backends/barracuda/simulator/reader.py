"""From bytes to a `Model`."""

import math
import mmap
import struct
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kcc.backends.barracuda.format import NHWC, NHWC_AXIS_IN_VERSION_16, Activation, Kind
from kcc.backends.barracuda.simulator.model import (
    Ints,
    Layer,
    Memory,
    Model,
    RejectedError,
    require,
    shape8,
)
from kcc.compiler.ir.types import Array

Id = TypeVar("Id", bound=IntEnum)

VERSIONS = (16, 18, 20)


class _TruncatedError(RejectedError):
    pass


class _Entry(NamedTuple):
    """Where a tensor lies among the weights; offset and length count elements."""

    name: str
    shape: Ints
    offset: int
    length: int


class _Cursor:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = memoryview(data)
        self.at = 0

    def take(self, size: int) -> memoryview:
        require(size >= 0, f"a negative length before byte {self.at}")
        if self.at + size > len(self.data):
            raise _TruncatedError(f"it ends {self.at + size - len(self.data):,} bytes too early")
        self.at += size
        return self.data[self.at - size : self.at]

    def unpack(self, fields: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{fields}", self.take(struct.calcsize(f"<{fields}")))

    def count(self) -> int:
        count: int = self.unpack("i")[0]
        require(count >= 0, f"a negative count before byte {self.at}")
        return count

    def ints(self) -> Ints:
        return self.unpack(f"{self.count()}i")

    def member(self, ids: type[Id], what: str) -> Id:
        (number,) = self.unpack("i")
        try:
            return ids(number)
        except ValueError:
            raise RejectedError(f"{what} {number} is unknown to the simulator") from None

    def string(self) -> str:
        """UTF-8, but the length counts UTF-16 code units."""
        units, start = self.count(), self.at
        while units > 0:
            lead = self.take(1)[0]
            self.take((lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0))
            units -= 2 if lead >= 0xF0 else 1
        return bytes(self.data[start : self.at]).decode(errors="replace")

    def strings(self) -> list[str]:
        return [self.string() for _ in range(self.count())]


def parse(data: bytes | mmap.mmap) -> Model:
    file = _Cursor(data)
    (stated,) = file.unpack("q")
    version = stated % 255
    require(stated > 0 and version in VERSIONS, f"its format version is {stated}, not 16, 18 or 20")
    inputs = {file.string(): file.ints() for _ in range(file.count())}
    outputs = file.strings()
    memories = [Memory(file.ints(), file.string(), file.string()) for _ in range(file.count())]
    headers = [_layer(file, version) for _ in range(file.count())]
    half = version == 20 and _weight_type(file) == 1
    dtype = np.dtype("<f2" if half else "<f4")
    total = sum(entry.length for _, entries in headers for entry in entries)
    weights = np.frombuffer(file.take(total * dtype.itemsize), dtype)
    with suppress(_TruncatedError):
        _trailer(file, version)
    layers = [
        replace(layer, tensors=tuple(_tensor(entry, weights) for entry in entries))
        for layer, entries in headers
    ]
    return Model(version, half, inputs, outputs, memories, layers)


def _weight_type(file: _Cursor) -> int:
    weight_type = file.count()
    require(weight_type <= 1, f"weight type {weight_type} is neither float32 nor float16")
    file.take(16 - file.at % 16)
    return weight_type


def _layer(file: _Cursor, version: int) -> tuple[Layer, list[_Entry]]:
    name = file.string()
    kind = file.member(Kind, f"layer {name!r}: type")
    activation = file.member(Activation, f"layer {name!r}: activation")
    _, _, pad, stride, pool = (file.ints() for _ in range(5))
    axis, alpha, beta = file.unpack("iff")
    file.ints()
    inputs = tuple(file.strings())
    entries = [_entry(file) for _ in range(file.count())]
    if version == 16 and kind in NHWC_AXIS_IN_VERSION_16:
        require(-4 < axis < 4, f"layer {name!r}: version 16 counts in NHWC, and has no axis {axis}")
        axis = axis if axis < 0 else NHWC[axis]
    layer = Layer(name, kind, activation, inputs, pad, stride, pool, axis, alpha, beta)
    return replace(layer, tensor_names=tuple(entry.name for entry in entries)), entries


def _entry(file: _Cursor) -> _Entry:
    name, shape = file.string(), shape8(file.ints())
    offset, _item_size, length = file.unpack("qii")
    return _Entry(name, shape, offset, length)


def _tensor(entry: _Entry, weights: Array) -> Array:
    size = math.prod(entry.shape)
    require(entry.length == size, f"tensor {entry.name!r} has length {entry.length}, not {size}")
    require(0 <= entry.offset <= weights.size - size, f"tensor {entry.name!r} is out of bounds")
    return weights[entry.offset : entry.offset + size].reshape(entry.shape)


def _trailer(file: _Cursor, version: int) -> None:
    """Source, source version, producer, warnings, metadata. The file may end anywhere in here."""
    for _ in range(3):
        file.string()
    for _ in range(2 * file.count()):
        file.string()
    if version >= 18:
        pairs = [(file.string(), file.string()) for _ in range(file.count())]
        require(len(dict(pairs)) == len(pairs), "a metadata key appears twice")
