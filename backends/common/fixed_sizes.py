"""For targets that must know every size but the batch."""

from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import known
from kcc.passes.manager import Context, Pass


def refuse_open_inputs(graph: Graph, target: str, other_cause: str | None = None) -> None:
    """One message, where `legalize` would blame every layer."""
    inputs = [
        f"input {port.name!r}, which is {port.keras_type}"
        for port in graph.inputs
        if known(port.keras_type.shape[1:]) is None
    ]
    if inputs:
        raise graph.info.unsupported(
            f"the {target} target needs the sizes of {', and of '.join(inputs)}; give them with "
            "--input-shape",
            hint=f"Besides, {other_cause}." if other_cause else "",
        )


@Pass.of("require-fixed-sizes", preserves_training=True, needs_target=True)
def require_fixed_sizes(graph: Graph, context: Context) -> None:
    """Refuses a model whose inputs leave open any size but the batch."""
    assert context.target is not None
    refuse_open_inputs(graph, context.target.name, context.target.why_not_ports(graph))
