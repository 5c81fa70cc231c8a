"""For targets that must know every size but the batch."""

from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import known
from kcc.passes.manager import Context, Pass


@Pass.of("require-fixed-sizes", preserves_training=True, needs_target=True)
def require_fixed_sizes(graph: Graph, context: Context) -> None:
    """Refuses a model whose inputs have any dynamic size but the batch.

    This gives one message, where `legalize` would blame every layer.
    """
    target = context.target
    assert target is not None
    inputs = [
        f"input {port.name!r}, which is {port.keras_type}"
        for port in graph.inputs
        if known(port.keras_type.shape[1:]) is None
    ]
    if inputs:
        other_cause = target.why_not_ports(graph)
        raise graph.info.unsupported(
            f"the {target.name} target needs the sizes of {', and of '.join(inputs)}; give them "
            "with --input-shape",
            hint=f"Besides, {other_cause}." if other_cause else "",
        )
