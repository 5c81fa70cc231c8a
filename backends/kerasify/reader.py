"""Reads a Kerasify file back. Whatever is malformed raises `InputError`."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from typing import BinaryIO, TypeVar

import numpy as np

from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL, WEIGHT_RANKS, Dialect, Layer, Model
from kcc.compiler.errors import InputError
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import Unary

T = TypeVar("T")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(problem)


def read_model(file: BinaryIO, dialect: Dialect | None = None) -> Model:
    """The files have no signature, so without a dialect it is the one that parses them whole.

    A weight is read when it is needed, so `file` must stay open.
    """
    if dialect is not None:
        return _Reader(file, dialect).model()
    problems = []
    for candidate in (GRAPH, SEQUENTIAL):
        try:
            return _Reader(file, candidate).model()
        except InputError as error:
            problems.append(f"as a {candidate.name} file, {error}")
    raise InputError(f"it is not a Kerasify model: {'; '.join(problems)}")


class _Reader:
    def __init__(self, file: BinaryIO, dialect: Dialect) -> None:
        self._file = file
        self._dialect = dialect
        self._left = file.seek(0, os.SEEK_END)
        file.seek(0)

    def model(self) -> Model:
        count = self._word()
        require(count, "it has no layers")
        model = Model(self._dialect)
        if self._dialect is GRAPH:
            model.inputs, model.outputs = self._strings(), self._strings()
            require(model.inputs and model.outputs, "it needs an input and an output")
        model.layers = [self._layer() for _ in range(count)]
        require(not self._left, f"{self._left:,} bytes follow its last layer")
        return model

    def _layer(self) -> Layer:
        name, inputs = (self._string(), self._strings()) if self._dialect is GRAPH else ("", ())
        layer = Layer(self._choice(self._dialect.layer_types, "layer type"), name, inputs)
        shapes = [self._sizes(rank) for rank in WEIGHT_RANKS.get(layer.type, ())]
        layer.weights = tuple(map(self._weight, shapes))
        if layer.type == "LSTM":
            layer.gate, layer.activation = self._activation(), self._activation()
            layer.sequences = bool(self._word())
        elif layer.type in ("Dense", "Convolution2D", "Activation"):
            layer.activation = self._activation()
        elif layer.type == "ELU":
            layer.activation = Unary("elu", *struct.unpack("<f", self._take(4)))
        elif layer.type == "MaxPooling2D":
            layer.pool = self._sizes(2)
        return layer

    def _take(self, size: int) -> bytes:
        data = self._file.read(size) if size <= self._left else b""
        require(len(data) == size, "it ends too early")
        self._left -= size
        return data

    def _word(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def _sizes(self, count: int) -> tuple[int, ...]:
        sizes = tuple(self._word() for _ in range(count))
        require(all(sizes), f"a size is 0 in {sizes}")
        return sizes

    def _weight(self, shape: tuple[int, ...]) -> Weight:
        start, size = self._file.tell(), 4 * math.prod(shape)
        require(size <= self._left, "it ends too early")
        self._file.seek(start + size)
        self._left -= size

        def read() -> Array:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size), "<f4").reshape(shape)

        return Weight(shape, read)

    def _string(self) -> str:
        text, terminator, _ = self._take(self._word()).partition(b"\0")
        require(terminator, "a name has no zero byte after it")
        return text.decode(errors="replace")

    def _strings(self) -> tuple[str, ...]:
        return tuple(self._string() for _ in range(self._word()))

    def _choice(self, table: Sequence[T], what: str) -> T:
        number = self._word()
        require(1 <= number <= len(table), f"there is no {what} {number}")
        return table[number - 1]

    def _activation(self) -> Unary:
        return self._choice(self._dialect.activations, "activation")
