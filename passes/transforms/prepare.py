"""The `prepare` pass."""

from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, graph_pass


@graph_pass("prepare", preserves_training=True, needs_target=True)
def prepare(graph: Graph, context: Context) -> None:
    """Makes the changes to the whole graph that a target asks for, such as `--drop-softmax`."""
    assert context.target is not None
    context.target.prepare(graph)
    graph.remove_dead(graph.nodes())
