"""Writes `predict.dml` and `weights/`, and estimates their size."""

from __future__ import annotations

from collections.abc import Iterator

from kcc.backends.common.matrices import estimated_bytes, write_matrix
from kcc.backends.cost import Cost, graph_work, owner
from kcc.backends.output import Destination
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter

_HEADER = """\
# {name}, compiled by kcc. Arguments: -nvargs weights=FOLDER inputs=FOLDER outputs=FOLDER
#
# A tensor is a matrix of its elements in row-major order, and N is the number of samples.
# matrix(x, rows=, cols=) reshapes, and x %*% table(columns, ...) picks the listed columns.
"""

# The engines optimise all the statements between two control structures as one, recursively.
_BLOCK_LINES = 40
_BLOCK_END = "while (FALSE) {}  # ends a block of statements, which keeps compiling quick"


def write(e: DmlEmitter, destination: Destination) -> None:
    header = _HEADER.format(name=text.comment(e.graph.info.name))
    reads = [f'{name} = read($weights + "/{file}.mtx")' for name, (file, _) in e.weights.items()]
    destination.write_text("predict.dml", "\n".join([header, *reads, *_statements(e), ""]))
    for file, weight in e.weights.values():
        write_matrix(destination, f"weights/{file}.mtx", weight.read())


def costs(e: DmlEmitter) -> Iterator[Cost]:
    """A weight is charged to the first layer that reads it."""
    yield from graph_work(e.graph)
    charged: set[str] = set()
    for section in e.layers:
        layer, weights = owner(section.node), e.weights_of(section)
        stored = sum(estimated_bytes(w) for file, w in weights.items() if file not in charged)
        charged.update(weights)
        yield Cost(layer, sum(map(len, section.lines)) + stored)
        yield from (Cost(layer, multiply_adds=work) for work in section.extra_work)


def _statements(e: DmlEmitter) -> list[str]:
    """All that follows the reading of the weights, with a heading for each Keras layer."""
    lines, heading, block_start = ["", *e.prologue], "", 0
    for section in e.layers:
        layers = section.node.layers or (section.node.name,)
        title = ", ".join(_title(layer, e.graph.info.class_of(layer)) for layer in layers)
        if title != heading:
            heading = title
            lines += ["", f"# {title}"]
        lines += section.lines
        if len(lines) - block_start > _BLOCK_LINES:
            lines.append(_BLOCK_END)
            block_start = len(lines)
    return [*lines, *e.epilogue]


def _title(layer: str, class_name: str) -> str:
    return text.comment(layer) + (f" ({text.comment(class_name)})" if class_name else "")
