"""Dead code elimination."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.opaque import refuse_opaque
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Context, Pass


@Pass.of("trim", preserves_training=True)
def trim(graph: Graph, context: Context) -> None:
    """Deletes what the outputs do not need, which without `--train` includes Dropout.

    Unknown layers that remain are refused.
    """
    graph.remove_dead(graph.nodes())
    refuse_opaque(graph, [port.value for port in graph.outputs])
    keeping_structure(context).rewrite(graph, [drop_training_op])


def keeping_structure(context: Context) -> Context:
    """The context for a pass that must run: as under `--train`, if the target asks for that."""
    keeps = context.target and context.target.keeps_structure
    return replace(context, training=True) if keeps else context


@rule(root=ops.TrainingOnly, preserves_training=False)
def drop_training_op(op: ops.TrainingOnly, b: Rewriter, x: Value) -> Value:
    return x
