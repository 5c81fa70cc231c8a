"""The `legalize` pass."""

from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.decompose.activations import unfuse_activation
from kcc.passes.manager import Context, graph_pass
from kcc.passes.transforms.fold_constants import fold_constant, has_constant_operands, store_grid
from kcc.passes.transforms.trim import drop_training_op

# For one layer. A loop that is spelt out may have another at every step.
_MOST_REASONS = 4


@graph_pass("legalize", preserves_training=True, needs_target=True)
def legalize(graph: Graph, context: Context) -> None:
    """Rewrites what the target lacks into what it has, and refuses the rest."""
    target = context.target
    assert target is not None
    driver = context.driver(graph)

    def illegal(node: Node) -> bool:
        return target.why_illegal(node) is not None

    driver.apply([drop_training_op, unfuse_activation, fold_constant])
    ports = target.why_not_ports(graph)
    if not ports and not any(map(illegal, graph.nodes())):
        return
    driver.apply(target.absorbing, lambda node: any(illegal(x.node) for x in node.operands))
    rewrites = [rule.when(illegal) for rule in (store_grid, *target.rewrites)]
    driver.apply([fold_constant, *rewrites], lambda n: illegal(n) or has_constant_operands(n))
    reasons: dict[str, dict[str, None]] = {}
    for node in filter(illegal, graph.nodes()):
        parts = target.why_illegal(node), driver.gave_up.get(node)
        reasons.setdefault(node.origin, {})["; ".join(filter(None, parts))] = None
    if reasons or ports:
        raise graph.info.unsupported(
            ports or f"the {target.name} target cannot express this model",
            [
                graph.info.refusal(layer, "; ".join(list(found)[:_MOST_REASONS]))
                for layer, found in reasons.items()
            ],
            other_targets=target.for_more_ports if ports else "",
        )
