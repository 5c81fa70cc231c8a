"""The `settle` pass."""

from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, graph_pass
from kcc.passes.transforms.cse import merge_duplicates
from kcc.passes.transforms.elide_flatten import FLATTEN_RULES
from kcc.passes.transforms.fold_constants import fold_constant
from kcc.passes.transforms.fold_scale import SCALE_RULES
from kcc.passes.transforms.fuse_pad import PAD_RULES
from kcc.passes.transforms.simplify import SIMPLIFYING_RULES

_RULES_OF = {
    "elide-flatten": FLATTEN_RULES,
    "fold-constants": (fold_constant,),
    "simplify": SIMPLIFYING_RULES,
    "fuse-pad": PAD_RULES,
    "fold-scale": SCALE_RULES,
}


@graph_pass("settle")
def settle(graph: Graph, context: Context) -> None:
    """Reruns the rules of the passes before it, together, since one may make work for another."""
    rules = [rule for name, own in _RULES_OF.items() if name in context.earlier for rule in own]
    changed = True
    while changed:
        changed = bool(context.rewrite(graph, rules))
        changed = changed and "cse" in context.earlier and bool(merge_duplicates(graph, context))
