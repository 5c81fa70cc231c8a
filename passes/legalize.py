"""The `legalize` pass."""

from kcc.compiler.errors import Refusal, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.fold_constants import fold_constant, has_constant_operands, store_grid
from kcc.passes.machine import Machine
from kcc.passes.manager import Context, graph_pass
from kcc.passes.rewrites.activations import unfuse_activation
from kcc.passes.trim import drop_training_op


@graph_pass("legalize", preserves_training=True, needs_target=True)
def legalize(graph: Graph, context: Context) -> None:
    """Rewrites what the target lacks into what it has, and refuses the rest."""
    machine = context.machine
    assert machine is not None
    driver = context.driver(graph)

    def illegal(node: Node) -> bool:
        return machine.why_illegal(node) is not None

    driver.apply([drop_training_op, unfuse_activation, fold_constant])
    if not any(map(illegal, graph.nodes())):
        return
    driver.apply(machine.absorbing, lambda node: any(illegal(x.node) for x in node.operands))
    rewrites = [rule.when(illegal) for rule in (store_grid, *machine.rewrites)]
    driver.apply([fold_constant, *rewrites], lambda n: illegal(n) or has_constant_operands(n))
    refusals = [
        _refusal(node, machine, driver.gave_up.get(node)) for node in graph.nodes() if illegal(node)
    ]
    if refusals:
        one_per_layer = {refusal.layer: refusal for refusal in reversed(refusals)}
        raise UnsupportedError(
            f"{graph.facts.source}: the {machine.name} target cannot express this model",
            reversed(one_per_layer.values()),
        )


def _refusal(node: Node, machine: Machine, attempt: str | None) -> Refusal:
    reason = machine.why_illegal(node) or ""
    return node.refusal(f"{reason}; {attempt}" if attempt else reason)
