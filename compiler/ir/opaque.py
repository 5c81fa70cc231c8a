"""The refusal of layers that could not be lowered, with the ways out that are open."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import Refusal, UnsupportedError, printable
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.types import DType

SOURCE_ADVICE = "Name the Python file or notebook that has the code with --source FILE."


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
    if ops.Remedy.SOURCE in remedies:
        hints.append(f"{SOURCE_ADVICE} For a method or a local function, add --build.")
    if remedies & {ops.Remedy.SOURCE, ops.Remedy.PLUGIN}:
        hints.append(
            'Define a layer of your own with @kcc.lowers("ClassName") in a file given with '
            "--plugin."
        )
    if texts := [node for node, op in faults.items() if op.remedy is ops.Remedy.START]:
        hints += _start_advice(texts, needed)
    if pattern := _trim_pattern(graph, list(faults)):
        hints.append(f"To compile only what comes before, give --trim {shlex.quote(pattern)}.")
    headline = f"{graph.info.source}: kcc cannot tell what these layers compute"
    raise UnsupportedError(headline, refusals, "\n".join(hints))


def _start_advice(texts: Sequence[Node], needed: Sequence[Node]) -> list[str]:
    """How to leave the layers on strings out, if any layer comes after the last of them."""
    earlier = set(operands_first(x.node for node in texts for x in node.operands))
    last = {node: None for node in texts if node not in earlier}
    readers = [node for node in needed if any(x.node in last for x in node.operands)]
    if not readers:
        return []
    advice = [
        f"To compile what comes after, give --start-at {_naming(readers)}. Your program then does "
        "the work on strings, and --report has the vocabulary and the settings for it."
    ]
    if any(x.node not in last and x.node.operands for node in readers for x in node.operands):
        advice.append(f"--start-after {_naming(last)} keeps the layers on numbers before it too.")
    return advice


def _naming(nodes: Iterable[Node]) -> str:
    names = list(dict.fromkeys(node.origin for node in nodes))
    wanted = names[0] if len(names) == 1 else f"({'|'.join(map(re.escape, names))})$"
    return printable(shlex.quote(wanted))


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
