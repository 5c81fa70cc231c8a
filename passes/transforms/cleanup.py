"""Tidies a graph after legalization."""

from kcc.compiler.ir.graph import Graph
from kcc.passes.canonicalize.shapes import SHAPE_RULES
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.cse import merge_duplicates
from kcc.passes.transforms.legalize import legalize
from kcc.passes.transforms.simplify import IDENTITY_RULES


@Pass.of("cleanup", needs_target=True, enters_bodies=True)
def cleanup(graph: Graph, context: Context) -> None:
    """Removes the repeats and needless moves that legalizing left, where the result is legal."""
    assert context.target is not None
    rules = (*SHAPE_RULES, *IDENTITY_RULES)
    changes = context.driver(graph).apply(rules, allowed=context.target.takes)
    if changes + merge_duplicates(graph, context):
        # Whether a node is legal may depend on its neighbours, and those have changed.
        legalize.run(graph, context)
