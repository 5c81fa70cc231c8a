"""Which targets take a model, found by compiling it for each without writing anything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.registry import targets
from kcc.backends.settings import Settings
from kcc.compilation import Compilation, Request
from kcc.compiler import ops
from kcc.compiler.errors import KccError
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.weights import Weight
from kcc.overhead import Overhead, Tally, likeliest_native_first, tally_model
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.transforms.fuse_loads import replace_loads


def attempt(graph: Graph, request: Request, model: Tally) -> Overhead | KccError:
    """What it costs to compile this graph, which is used up, or what keeps it from compiling."""
    if not graph.info.has_weights:
        _stand_in_for_weights(graph)
    try:
        compilation = Compilation(request)
        compilation.transform(graph)
        program = compilation.emit(graph)
    except KccError as error:
        return error
    assert compilation.target is not None
    return Overhead.of(model, graph, compilation.target, program)


def is_native(outcome: Overhead | KccError) -> bool:
    return isinstance(outcome, Overhead) and not outcome.is_costly


def _stand_in_for_weights(graph: Graph) -> None:
    """A writer may look at a weight to choose its layers, and an architecture has none to show."""
    for node in graph.nodes():
        if isinstance(node.op, ops.Load) and not all(map(is_synthetic, node.results)):
            replace_loads(graph, [node], ops.Load(tuple(map(_stand_in, node.results))))


def _stand_in(value: Value) -> Weight:
    absent = value.weight
    if is_synthetic(value):
        return absent
    make = partial(np.full, absent.shape, 0.5)
    return Weight(
        absent.shape, make, dtype=absent.dtype, name=absent.name, parameter=absent.parameter
    )


def targets_that_take(graph: Graph, refused: Request) -> list[str]:
    """The other targets that would take this graph, which is used up, with the same settings."""
    outcomes = _try_others(graph, refused, targets())
    return [name for name, outcome in outcomes if isinstance(outcome, Overhead)]


def native_target(graph: Graph, costly: Request) -> str | None:
    """Likewise the first whose output is not far costlier than the model."""
    outcomes = _try_others(graph, costly, likeliest_native_first())
    return next((name for name, outcome in outcomes if is_native(outcome)), None)


def _try_others(
    graph: Graph, request: Request, names: Iterable[str]
) -> Iterator[tuple[str, Overhead | KccError]]:
    model = tally_model(graph)
    common = replace(request, target=None, target_options={}, passes=None)
    without_target = replace(common, settings=Settings(train=request.settings.train))
    try:  # what no target affects is done once
        Compilation(without_target).transform(graph)
    except KccError:
        return
    for name in names:
        if name != request.target:
            # Such as --loss, without which a target that trains might refuse the model.
            known = {field.name for field in targets()[name].option_fields()}
            shared = {key: value for key, value in request.target_options.items() if key in known}
            other = replace(common, target=name, target_options=shared)
            yield name, attempt(graph.copy(), other, model)
