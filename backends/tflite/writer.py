"""Lays subgraphs out as the tables of a TFLite file. The numbers are the slots of its schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kcc.backends.common.flatbuffer import Field, Flatbuffer
from kcc.backends.common.shapes import INFER, declared_sizes, with_batch
from kcc.backends.tflite import schema
from kcc.backends.tflite.schema import Operator, Subgraph, Tensor
from kcc.backends.tflite.versions import version
from kcc.compiler.ir.weights import Weight

_SCHEMA_VERSION = 3


class File(Flatbuffer):
    """If `is_huge`, a Buffer gives a position in the file, since a vector would be out of reach."""

    def __init__(self, subgraphs: Sequence[Subgraph], is_huge: bool = False) -> None:
        super().__init__()
        self.is_huge = is_huge
        self._subgraphs = subgraphs
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: dict[Weight, int] = {}
        self.size = self.finish(self._model(), b"TFL3")

    @staticmethod
    def of(subgraphs: Sequence[Subgraph], limit: int) -> File:
        """A plain flatbuffer if that takes at most `limit` bytes, since Micro reads no other."""
        plain = File(subgraphs)
        return plain if plain.size <= limit else File(subgraphs, is_huge=True)

    @property
    def versions(self) -> dict[str, int]:
        """Each builtin in the file, with the highest version that it needs."""
        return dict(sorted(self._codes))

    def _model(self) -> Field:
        subgraphs = self.tables(map(self._subgraph, self._subgraphs))
        codes = self.tables(self._code(*key) for key in self._codes)
        buffers = self.tables([self.table({}), *map(self._buffer, self._buffers)])
        signatures = self.tables([self._signature(self._subgraphs[0])])
        fields = {1: codes, 2: subgraphs, 3: self.text("kcc"), 4: buffers, 7: signatures}
        return self.table({0: ("Uint32", _SCHEMA_VERSION), **fields})

    def _subgraph(self, graph: Subgraph) -> Field:
        numbers = _numbered(graph)
        tensors = self.tables(map(self._tensor, numbers))
        inputs, outputs = (self.vector(map(numbers.get, s)) for s in (graph.inputs, graph.outputs))
        operators = self.tables(self._operator(each, numbers) for each in graph.operators)
        return self.table({0: tensors, 1: inputs, 2: outputs, 3: operators})

    def _tensor(self, tensor: Tensor) -> Field:
        # Micro cannot resize, so the sizes that it reads are those of a batch of one.
        fields = {
            0: self.vector(x if isinstance(x, int) else 1 for x in with_batch(tensor.shape, 1)),
            1: ("Int8", schema.TYPES[tensor.dtype]),
            3: self.text(tensor.name),
            5: ("Bool", tensor.is_variable),
            8: ("Bool", not tensor.shape),  # tells a scalar from an unknown rank
        }
        if tensor.weight is not None:
            fields[2] = ("Uint32", self._buffers.setdefault(tensor.weight, len(self._buffers) + 1))
        if grid := tensor.quantization:
            scales, zeros = self.vector(grid.scales, "<f4"), self.vector(grid.zero_points, "<i8")
            fields[4] = self.table({2: scales, 3: zeros, 6: ("Int32", grid.axis)})
        if INFER in (signature := declared_sizes(tensor.shape)):
            fields[7] = self.vector(signature)
        return self.table(fields)

    def _operator(self, operator: Operator, numbers: Mapping[Tensor, int]) -> Field:
        code = self._codes.setdefault((operator.kind, version(operator)), len(self._codes))
        fields = {
            0: ("Uint32", code),
            1: self.vector(numbers[x] if x else -1 for x in operator.inputs),
            2: self.vector(numbers[x] for x in operator.outputs),
        }
        builtin = schema.BUILTINS[operator.kind]
        if builtin.tag:
            slots = builtin.fields.split()
            options = {slots.index(k): self._option(k, v) for k, v in operator.options.items()}
            fields |= {3: ("Uint8", builtin.tag), 4: self.table(options)}
        return self.table(fields)

    def _option(self, name: str, value: float | tuple[int, ...] | Subgraph) -> Field:
        if isinstance(value, tuple):
            return self.vector(value)
        number = self._subgraphs.index(value) if isinstance(value, Subgraph) else value
        return schema.FIELD_TYPES.get(name, "Int32"), number

    def _code(self, kind: str, needed: int) -> Field:
        code = schema.BUILTINS[kind].code
        return self.table({0: ("Int8", min(code, 127)), 2: ("Int32", needed), 3: ("Int32", code)})

    def _buffer(self, weight: Weight) -> Field:
        return self.table_of_place(1, weight) if self.is_huge else self.table_of_bytes(0, weight)

    def _signature(self, graph: Subgraph) -> Field:
        numbers = _numbered(graph)
        inputs, outputs = (
            self.tables(self.table({0: self.text(x.name), 1: ("Uint32", numbers[x])}) for x in side)
            for side in (graph.inputs, graph.outputs)
        )
        return self.table({0: inputs, 1: outputs, 2: self.text("serving_default")})


def _numbered(graph: Subgraph) -> dict[Tensor, int]:
    return {tensor: number for number, tensor in enumerate(graph.tensors())}
