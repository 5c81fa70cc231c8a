"""Builds the lines of a DML script, and collects the weights that it reads."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.names import Names, identifier
from kcc.backends.systemds import text
from kcc.backends.systemds.matrix import Matrix
from kcc.backends.target import PortInfo, Target
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import BATCH, Dim, product, static
from kcc.compiler.ir.weights import Weight


@dataclass(eq=False)
class Section:
    """The lines that one node became."""

    node: Node
    lines: list[str]
    extra_work: list[Dim]
    """The multiply-adds of products that stand in for something cheaper, such as a transpose."""


class DmlEmitter(Emitter[Matrix, Section]):
    """It leaves each value in a variable, as a matrix of whatever shape its op gave it."""

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target, Names(identifier, text.RESERVED.split()))
        self.input_ports, self.output_ports = _ports(graph.inputs), _ports(graph.outputs)
        self.prologue: list[str] = []
        """The lines that read the inputs."""
        self.epilogue: list[str] = []
        """The lines that write the outputs."""
        self.weights: dict[str, tuple[str, Weight]] = {}
        """By the variable that it is read into: a file's name without its suffix, and its data."""
        self.extra_work: list[Dim] = []
        self._lines: list[str] = []
        self._files = Names(identifier, ignore_case=True)
        self._indent = ""

    def input(self, port: Port) -> Matrix:
        self.base_name = file = self.input_ports[len(self.inputs)].name
        self._heading("Input", port)
        x = self.let(f'read($inputs + "/{file}.csv")', *_matrix_shape(port))
        if x.rows == BATCH and all(earlier.rows != BATCH for earlier in self.inputs):
            self.line(f"N = nrow({x})")
        rows, columns = text.size(x.rows), text.size(x.columns)
        message = f"{file}.csv needs {columns} columns, and a row for each sample"
        self.line(f'if (nrow({x}) != {rows} | ncol({x}) != {columns}) stop("{message}")')
        self.prologue += self._take_lines()
        return x

    def constant(self, value: Value) -> Matrix:
        return self.split(value, min(1, value.rank - 1))

    def emit_node(self, node: Node) -> Sequence[Matrix]:
        results = [self.named(x) for x in super().emit_node(node)]
        self.tensors.update(zip(node.results, results, strict=True))
        return results

    def after_node(self, results: Sequence[Matrix], added: Sequence[Section]) -> None:
        if lines := self._take_lines():
            self.append(Section(self.node, lines, self.extra_work))
        self.extra_work = []

    def emit_output(self, port: Port) -> Matrix:
        self.base_name = file = self.output_ports[len(self.outputs)].name
        self._heading("Output", port)
        rows = super().emit_output(port)
        self.line(f'write({rows}, $outputs + "/{file}.csv", format="csv")')
        self.epilogue += ["", *self._take_lines()]
        return rows

    def can_be_output(self, tensor: Matrix, port: Port) -> bool:
        """SystemML writes a matrix that is already a file by moving that file."""
        is_file = tensor in self.inputs or tensor.code in self.weights
        return not is_file and (tensor.rows, tensor.columns) == _matrix_shape(port)

    def placeholder(self, value: Value) -> Matrix:
        return Matrix("refused", 1, product(value.shape))

    def alias(self, tensor: Matrix, port: Port) -> Matrix:
        rows = tensor.view(*_matrix_shape(port))
        if rows is tensor or port.value.is_constant:
            return self.copy(rows, "copy")
        return self.named(rows, "rows")

    def describe(self, layer: Section) -> LayerInfo:
        return LayerInfo(
            name=self[layer.node.result].code,
            type=type(layer.node.op).__name__,
            inputs=[self[x].code for x in layer.node.operands if not x.is_constant],
            tensors=[
                tensor_info(file, w.shape, w.read) for file, w in self.weights_of(layer).items()
            ],
        )

    def weights_of(self, section: Section) -> dict[str, Weight]:
        """The weights whose variables its lines read, by file."""
        words = re.findall(r"\w+", " ".join(section.lines))
        return dict(self.weights[word] for word in words if word in self.weights)

    def view(self, value: Value, rows: Dim, columns: Dim) -> Matrix:
        if not value.is_constant:
            return self[value].view(rows, columns)
        weight = value.weight.reshape(*static((rows, columns)))
        return self.store(weight, key=(value.weight, rows, columns))

    def split(self, value: Value, axis: int) -> Matrix:
        """The value with the axes before `axis` down the rows, and the others along the columns."""
        return self.view(value, product(value.shape[:axis]), product(value.shape[axis:]))

    def bias(self, value: Value, axis: int) -> Matrix:
        """A row (`axis` 0) or a column (1), named for its layer whatever was folded into it."""
        if not value.is_constant:
            return self.split(value, axis)
        weight = value.weight.reshape(*((-1, 1) if axis else (1, -1)))
        return self.store(weight, "bias", (value.weight, *weight.shape))

    def store(self, weight: Weight, role: str = "", key: Hashable = None) -> Matrix:
        """A matrix in `weights/`. Those with the same `key` are stored once."""

        def make() -> Matrix:
            own = f"{self.base_name}_{role or 'constant'}"
            file = self._files.fresh(own if role else weight.name or own)
            matrix = Matrix(self.names.fresh(file), *weight.shape[:2])
            stored = weight if weight.dtype.kind == "i" else weight.astype(np.float32)
            self.weights[matrix.code] = file, stored
            return matrix

        return self.once(key or weight, make)

    def line(self, code: str) -> None:
        self._lines.append(self._indent + code)

    def let(self, code: object, rows: Dim, columns: Dim, role: str = "") -> Matrix:
        """A new variable."""
        name = self.names.fresh(f"{self.base_name}_{role}" if role else self.base_name)
        self.line(f"{name} = {code}")
        return Matrix(name, rows, columns)

    def like(self, model: Matrix, code: object, role: str = "") -> Matrix:
        """A new variable with the shape of `model`."""
        return self.let(code, model.rows, model.columns, role)

    def copy(self, matrix: Matrix, role: str = "") -> Matrix:
        """A new variable with the same numbers, which the engines' optimisers take for others."""
        return self.like(matrix, f"max({matrix}, -1/0)", role)

    def named(self, matrix: Matrix, role: str = "") -> Matrix:
        """`matrix` as a variable, to index it or to use it twice."""
        if matrix.code.isidentifier():
            return matrix
        bare = matrix.code[1:-1] if matrix.code.startswith("(") else matrix.code
        return self.like(matrix, bare, role)

    @contextlib.contextmanager
    def loop(self, role: str, first: int, last: int) -> Iterator[str]:
        counter = self.names.fresh(role)
        self.line(f"for ({counter} in {first}:{last}) {{")
        self._indent += "  "
        yield counter
        self._indent = self._indent[:-2]
        self.line("}")

    def _heading(self, side: str, port: Port) -> None:
        shape = " x ".join(map(text.size, port.value.shape)) or "one number"
        self.line(f"# {side} {text.comment(port.name)}: {shape}")

    def _take_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines


def _matrix_shape(port: Port) -> tuple[Dim, Dim]:
    """A port has a row for each sample."""
    return product(port.value.shape[:1]), product(port.value.shape[1:])


def _ports(ports: list[Port]) -> list[PortInfo]:
    files = Names(identifier, ignore_case=True)
    return [PortInfo.of(p, files.fresh(p.name), _matrix_shape(p), "float64") for p in ports]
