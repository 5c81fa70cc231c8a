"""The fusions that a target asks for."""

from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, Pass


@Pass.of("fuse-activation", preserves_training=True, needs_target=True, enters_bodies=True)
def fuse_activation(graph: Graph, context: Context) -> None:
    """Moves activations into their producers, and makes the target's other legal fusions."""
    target = context.target
    assert target is not None
    context.driver(graph).apply((*target.fusions, *target.cleanups), allowed=target.takes)
