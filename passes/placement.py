"""Where `--add-pass` puts a pass among those that the level chose."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph
from kcc.passes.manager import Context, Pass

LOWER = "lower"
"""Stands for the graph as the front end made it, before any pass."""


def with_added(
    planned: Sequence[Pass], added: Sequence[tuple[Pass, str]], usual: int, final: Collection[str]
) -> list[Pass]:
    """Each added pass follows the first run of the pass that it names, or else `usual` passes.

    Nothing may come after one of the `final` passes, which settle what is written.
    """
    slots: list[list[Pass]] = [[], *([each] for each in planned)]
    for new, after in added:
        named = (i for i, slot in enumerate(slots) if any(after in each.names for each in slot))
        index = usual if not after else 0 if after == LOWER else next(named)
        earlier = planned[:index]
        if settled := next((each for each in earlier if each.name in final), None):
            raise UsageError(
                f"{new.name} cannot run after {settled.name}, which settles what is written; "
                "add it after an earlier pass"
            )
        is_laid_out = any("assign-layout" in each.names for each in earlier)
        slots[index] += [new, _legality_check(new)] if is_laid_out else [new]
    return [each for slot in slots for each in slot]


def _legality_check(added: Pass) -> Pass:
    """Once the layout is assigned, nothing would mend a node that the target cannot take."""

    def check(graph: Graph, context: Context) -> None:
        target = context.target
        assert target is not None
        graph.remove_dead(graph.nodes())
        refusals = []
        for node in graph.nodes():
            reason = target.why_illegal(node)
            layouts = (None, node.op.channels_first) if isinstance(node.op, ops.SpatialOp) else ()
            if layouts and target.channels_first not in layouts:
                reason = "its channels are not where the target has them"
            if reason:
                refusals.append(node.refusal(reason))
        if refusals:
            raise graph.info.unsupported(
                f"pass {added.name!r} left what the {target.name} target cannot take",
                refusals,
                f"Add it before the graph is legalized: --add-pass {added.name}",
            )

    return Pass(f"check-{added.name}", check, preserves_training=True, enters_bodies=True)
