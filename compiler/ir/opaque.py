"""The refusal of layers that could not be lowered, with the ways out that are open."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import Refusal, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.types import DType

SOURCE_ADVICE = "Name the Python file or notebook that has the code with --source FILE."
_WANTS_CODE = re.compile("holds only its name|not in the file|not know the cell|class of your own")


def refuse_opaque(graph: Graph, results: Iterable[Value]) -> None:
    """Refuses, in one message, every unknown layer that these values depend on."""
    needed = list(operands_first(value.node for value in results))
    faults = {
        node: node.op for node in needed if isinstance(node.op, ops.Opaque) and node.op.reason
    }
    if not faults:
        return
    refusals = [Refusal(node.origin, op.class_name, op.reason) for node, op in faults.items()]
    remedies = {op.remedy for op in faults.values()}
    if remedies == {ops.Remedy.SIZES}:
        raise UnsupportedError(f"{graph.info.source}: some sizes must be known", refusals)
    hints = []
    if any(_WANTS_CODE.search(op.reason) for op in faults.values()):
        hints.append(SOURCE_ADVICE)
    if ops.Remedy.PLUGIN in remedies:
        hints.append(
            'Define a layer of your own with @kcc.lowers("ClassName") in a file given with '
            "--plugin."
        )
    if pattern := _trim_pattern(graph, list(faults)):
        hints.append(f"To compile only what comes before, give --trim {shlex.quote(pattern)}.")
    headline = f"{graph.info.source}: kcc cannot tell what these layers compute"
    raise UnsupportedError(headline, refusals, "\n".join(hints))


def _trim_pattern(graph: Graph, faults: Sequence[Node]) -> str:
    """Matches the last layers that kcc knows, unless only the inputs come before the faults."""
    computed = [x for node in faults for x in node.operands if x.node.operands]
    names = [
        output.layer
        for x in computed
        for output in x.layer_outputs[-1:]
        if _is_known(graph, output.layer)
    ]
    choices = "|".join(re.escape(name) for name in dict.fromkeys(names) if name.isprintable())
    return choices and f"({choices})$"


def _is_known(graph: Graph, layer: str) -> bool:
    """`--trim` takes all the calls of a layer, and one of them may come after a fault."""
    info = graph.info.layers.get(layer)
    return info is not None and all(x.dtype is not DType.UNKNOWN for x in info.outputs)
