"""Turns a legal graph into the text of `predict.dml`."""

from __future__ import annotations

from itertools import islice
from typing import Any

from kcc.backends.common.dispatch import cannot_express, computing_nodes
from kcc.backends.common.matrices import estimated_bytes
from kcc.backends.common.names import Names, identifier
from kcc.backends.cost import Cost, graph_work, owner
from kcc.backends.systemds import (  # noqa: F401 (all but `text` register their writers)
    algebra,
    elementwise,
    movement,
    recurrence,
    spatial,
    text,
)
from kcc.backends.systemds.script import Matrix, Script
from kcc.backends.target import PortInfo
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import BATCH, product

_HEADER = """\
# {name}, compiled by kcc. Arguments: -nvargs weights=FOLDER inputs=FOLDER outputs=FOLDER
#
# A tensor is a matrix of its elements in row-major order, and N is the number of samples.
# matrix(x, rows=, cols=) reshapes, and x %*% table(columns, ...) picks the listed columns.
"""

# The engines optimise all the statements between two control structures as one, recursively.
_BLOCK_LINES = 40
_BLOCK_END = "while (FALSE) {}  # ends a block of statements, which keeps compiling quick"


class Translation:
    """The script for a graph, its weights, and its ports."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._script = Script()
        self.weights = self._script.weights
        self.layers: list[dict[str, Any]] = []
        self.costs = list(graph_work(graph))
        self.inputs = _ports(graph.inputs)
        self.outputs = _ports(graph.outputs)
        self._read_inputs()
        self._compute()
        self._write_outputs()

    def text(self) -> str:
        header = _HEADER.format(name=text.comment(self._graph.info.name))
        return "\n".join([header, *self._script.reads, *self._script.lines, ""])

    def _read_inputs(self) -> None:
        s = self._script
        s.line("")
        first_batched = next((p for p in self._graph.inputs if p.value.shape[0] == BATCH), None)
        for port, info in zip(self._graph.inputs, self.inputs, strict=True):
            s.base, shape = info.name, port.value.shape
            s.line(f"# Input {text.comment(port.name)}: {_spelt(port)}")
            x = s.let(f'read($inputs + "/{info.name}.csv")', shape[0], product(shape[1:]))
            s.values[port.value] = x
            if port is first_batched:
                s.line(f"N = nrow({x})")
            rows, columns = text.size(x.rows), text.size(x.columns)
            message = f"{info.name}.csv needs {columns} columns, and a row for each sample"
            s.line(f'if (nrow({x}) != {rows} | ncol({x}) != {columns}) stop("{message}")')

    def _compute(self) -> None:
        s, info = self._script, self._graph.info
        refusals = []
        heading, block_start = "", 0
        for node in computing_nodes(self._graph):
            layers = node.layers or (node.name,)
            start, stored = len(s.lines), len(s.weights)
            s.base, s.used, s.extra_work = node.name, [], []
            try:
                s.translate(node)
            except UnsupportedError as error:
                refusals.append(node.refusal(error.headline))
                s.values |= {x: Matrix("N", 1, product(x.shape)) for x in node.results}
            if len(s.lines) == start:
                continue
            self.layers.append(self._describe(node))
            self._charge(owner(node), s.lines[start:], len(s.weights) - stored)
            title = ", ".join(_title(layer, info.class_of(layer)) for layer in layers)
            if title != heading:
                heading = title
                s.lines[start:start] = ["", f"# {title}"]
            if len(s.lines) - block_start > _BLOCK_LINES:
                s.line(_BLOCK_END)
                block_start = len(s.lines)
        if refusals:
            raise cannot_express(self._graph, "systemds", refusals)

    def _write_outputs(self) -> None:
        s = self._script
        on_disk = {s[port.value].code for port in self._graph.inputs}
        on_disk |= {read.split()[0] for read in s.reads}
        for port, info in zip(self._graph.outputs, self.outputs, strict=True):
            s.base = info.name
            s.line("")
            s.line(f"# Output {text.comment(port.name)}: {_spelt(port)}")
            rows = s.named(s.split(port.value, 1), "rows")
            if rows.code in on_disk or port.value.is_constant:
                # SystemML writes a matrix that is already a file by moving that file.
                rows = s.like(rows, f"max({rows}, -1/0)", "copy")
            on_disk.add(rows.code)
            s.line(f'write({rows}, $outputs + "/{info.name}.csv", format="csv")')

    def _charge(self, layer: str, lines: list[str], new_weights: int) -> None:
        s = self._script
        weights = islice(reversed(s.weights.values()), new_weights)
        self.costs.append(Cost(layer, sum(map(len, lines)) + sum(map(estimated_bytes, weights))))
        self.costs += [Cost(layer, multiply_adds=work) for work in s.extra_work]

    def _describe(self, node: Node) -> dict[str, Any]:
        s = self._script
        return {
            "name": s.values[node.result].code,
            "type": type(node.op).__name__,
            "inputs": [s.values[x].code for x in node.operands if not x.is_constant],
            "tensors": [
                {"name": f, "shape": list(s.weights[f].shape)} for f in dict.fromkeys(s.used)
            ],
        }


def _ports(ports: list[Port]) -> list[PortInfo]:
    files = Names(identifier, ignore_case=True)
    infos = []
    for port in ports:
        shape = (product(port.value.shape[:1]), product(port.value.shape[1:]))
        infos.append(PortInfo.of(port, files.fresh(port.name), shape, "float64"))
    return infos


def _spelt(port: Port) -> str:
    return " x ".join(map(text.size, port.value.shape)) or "one number"


def _title(layer: str, class_name: str) -> str:
    return text.comment(layer) + (f" ({text.comment(class_name)})" if class_name else "")
