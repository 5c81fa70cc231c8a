"""Fewer Load nodes."""

from itertools import groupby

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.cse import merge_equal_constants
from kcc.passes.transforms.toposort import canonical_order

# Comparing means reading, and a trained model's larger weights are all but never equal.
_MAX_COMPARED_WEIGHT = 16
_MAX_COMPARED_SYNTHETIC = 1 << 16


@Pass.of("fuse-loads", enters_bodies=True)
def fuse_loads(graph: Graph, context: Context) -> None:
    """Merges equal constants, and joins neighbouring Loads into one node with several results."""

    def cheap(value: Value) -> bool:
        if is_synthetic(value):
            return value.weight.size <= _MAX_COMPARED_SYNTHETIC
        return graph.info.has_weights and value.weight.size <= _MAX_COMPARED_WEIGHT

    merge_equal_constants(graph, context, cheap)
    for are_loads, run in groupby(canonical_order(graph), lambda n: isinstance(n.op, ops.Load)):
        loads = list(run)
        if are_loads and len(loads) > 1:
            replace_loads(graph, loads, ops.Load(tuple(v.weight for n in loads for v in n.results)))


def replace_loads(graph: Graph, loads: list[Node], op: ops.Load) -> None:
    """Puts one Load in the place of these, and keeps the names of their results."""
    values = [value for node in loads for value in node.results]
    names = [value.name for value in values]
    new = graph.add(op, (), "", loads[0].layers)
    for old, value in zip(values, new.results, strict=True):
        graph.replace(old, value)
    for node in loads:
        graph.remove(node)
    graph.rename(new, loads[0].name)
    if len(values) > 1:
        for name, value in zip(names, new.results, strict=True):
            graph.label(value, name)
