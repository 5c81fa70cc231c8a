"""Which targets take a model, found by compiling it for each without writing anything."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.registry import Settings, targets
from kcc.compilation import Compilation, Request
from kcc.compiler import ops
from kcc.compiler.errors import KccError
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.fuse_loads import replace_loads
from kcc.passes.rewrites.constants import is_invented


def obstacle(graph: Graph, request: Request) -> KccError | None:
    """What keeps this graph, which is used up, from compiling as requested."""
    if not graph.facts.has_weights:
        _stand_in_for_weights(graph)
    try:
        compilation = Compilation(request)
        compilation.transform(graph)
        compilation.emit(graph)
    except KccError as error:
        return error
    return None


def _stand_in_for_weights(graph: Graph) -> None:
    """A writer may look at a weight to choose its layers, and an architecture has none to show."""
    for node in graph.nodes():
        if isinstance(node.op, ops.Load) and not all(map(is_invented, node.results)):
            replace_loads(graph, [node], ops.Load(tuple(map(_stand_in, node.results))))


def _stand_in(value: Value) -> Weight:
    absent = value.weight
    if is_invented(value):
        return absent
    make = partial(np.full, absent.shape, 0.5)
    return Weight(
        absent.shape, make, dtype=absent.dtype, name=absent.name, parameter=absent.parameter
    )


def targets_that_take(graph: Graph, refused: Request) -> list[str]:
    """The other targets that would take this graph, which is used up, with the same settings."""
    common = replace(refused, target=None, target_options={}, passes=None)
    without_target = replace(common, settings=Settings(train=refused.settings.train))
    try:  # what no target affects is done once
        Compilation(without_target).transform(graph)
    except KccError:
        return []
    others = [name for name in targets() if name != refused.target]
    return [name for name in others if not obstacle(graph.copy(), replace(common, target=name))]
