"""Which targets take a model, found by compiling it for each without writing anything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.registry import targets
from kcc.backends.settings import Settings
from kcc.compilation import Compilation, Request, Result
from kcc.compiler import ops
from kcc.compiler.errors import KccError, UnsupportedError
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.weights import Weight
from kcc.loading import Source
from kcc.overhead import Overhead, Tally, likeliest_native_first, tally_model
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.transforms.fuse_loads import replace_loads


def attempt(graph: Graph, request: Request, model: Tally) -> Overhead | KccError:
    """What the output would cost, or the error that stops the compile. It changes `graph`."""
    if not graph.info.has_weights:
        _stand_in_for_weights(graph)
    try:
        overhead = Compilation(request).run(graph, baseline=model).overhead
    except KccError as error:
        return error
    assert overhead is not None
    return overhead


def is_native(outcome: Overhead | KccError) -> bool:
    return isinstance(outcome, Overhead) and not outcome.is_costly


def _stand_in_for_weights(graph: Graph) -> None:
    """Gives an architecture placeholder weights, since a target may read one to choose a layer."""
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


def with_other_targets(
    error: UnsupportedError, source: Source, refused: Request
) -> UnsupportedError:
    """The same refusal, naming the targets that do take the model with the same settings."""
    outcomes = _try_others(source(), refused, targets())
    others = [name for name, outcome in outcomes if isinstance(outcome, Overhead)]
    advice = f"Targets that take this model: {', '.join(others)}." if others else ""
    if refused.target and (successor := targets()[refused.target].successor) in others:
        advice += f" Try --target {successor}: {targets()[successor].summary}."
    return UnsupportedError(error.headline, error.refusals, error.hint, other_targets=advice)


def warn_of_cost(result: Result, source: Source, size: int | None = None) -> Result:
    """Warns if the output is far costlier than the model, and looks for a target where it is not.

    `size` is that of the written files. It replaces the estimate, in an earlier warning too.
    """
    graph, estimate = result.graph, result.overhead
    if estimate is None:
        return result
    overhead = estimate if size is None else replace(estimate, bytes=size)
    if (outdated := estimate.warning) and outdated in graph.warnings:
        graph.warnings.remove(outdated)
    elif overhead.is_costly:
        request = result.compilation.request
        outcomes = _try_others(source(), request, likeliest_native_first(request.target or ""))
        native = next((name for name, outcome in outcomes if is_native(outcome)), None)
        overhead = replace(overhead, native_target=native)
    if warning := overhead.warning:
        graph.warn(warning)
    return replace(result, overhead=overhead)


def _try_others(
    graph: Graph, request: Request, names: Iterable[str]
) -> Iterator[tuple[str, Overhead | KccError]]:
    model = tally_model(graph)
    common = replace(request, target=None, target_options={}, passes=None, added=())
    without_target = replace(common, settings=Settings(train=request.settings.train))
    try:  # the passes that need no target run only once
        Compilation(without_target).run(graph)
    except KccError:
        return
    for name in names:
        if name != request.target:
            # Options that both targets have are kept: without --loss, one might refuse to train.
            known = {field.name for field in targets()[name].option_fields()}
            shared = {key: value for key, value in request.target_options.items() if key in known}
            other = replace(common, target=name, target_options=shared)
            yield name, attempt(graph.copy(), other, model)
