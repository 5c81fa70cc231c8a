"""Runs the simplifying passes to a fixed point."""

from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.cse import cse, merge_duplicates
from kcc.passes.transforms.elide_flatten import elide_flatten
from kcc.passes.transforms.fold_constants import fold_constants
from kcc.passes.transforms.fold_scale import fold_scale
from kcc.passes.transforms.fuse_pad import fuse_pad
from kcc.passes.transforms.simplify import simplify

_MEMBERS = (elide_flatten, fold_constants, simplify, fuse_pad, fold_scale)


@Pass.of("canonicalize", enters_bodies=True, aliases=("settle",))
def canonicalize(graph: Graph, context: Context) -> None:
    """Reruns the rules of the passes before it, together, since one may make work for another."""
    # One that was disabled, or that a plugin replaced, must not come back here.
    rules = [rule for member in _MEMBERS if member in context.history for rule in member.rules]
    changed = True
    while changed:
        changed = bool(context.rewrite(graph, rules))
        changed = changed and cse in context.history and bool(merge_duplicates(graph, context))
