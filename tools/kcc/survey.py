"""Which targets take a model, found by compiling it for each without writing anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

import numpy as np

from kcc.backends.common.protobuf import MAX_MESSAGE_BYTES
from kcc.backends.registry import targets
from kcc.compilation import Compilation, Request, Result
from kcc.compiler import limits, ops
from kcc.compiler.errors import KccError, NoDataError, UnsupportedError, cause_of
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.weights import Weight
from kcc.loading import Source
from kcc.overhead import Overhead, Tally, likeliest_native_first, tally_model
from kcc.passes.abridgement import Abridgement
from kcc.passes.analysis.constants import is_synthetic
from kcc.passes.manager import PassRecord
from kcc.passes.transforms.fuse_loads import replace_loads

_FEW_STEPS = 4
_TRUSTED_SHARE = 0.9
"""Of a limit. Past this, only the whole compile can tell whether the model fits."""


class Survey:
    """Tries targets on one graph, which it leaves as it is."""

    def __init__(self, graph: Graph) -> None:
        self._model = tally_model(graph)
        self._graph = graph
        if not graph.info.has_weights:
            self._graph = graph.copy()
            _stand_in_for_weights(self._graph)
        self._optimized: dict[Hashable, Graph] = {}
        """The graph after the passes that need no target, which most targets have in common."""

    def attempt(self, request: Request) -> Overhead | KccError:
        """What the output would cost, or the error that stops the compile."""
        try:
            return self._estimate(request)
        except KccError as error:
            return error

    def _estimate(self, request: Request) -> Overhead:
        """To unroll a long layer takes minutes, so its cost is told from two short beginnings."""
        few = Abridgement(_FEW_STEPS)
        short, short_nodes = self._compile(request, few)
        if not few.steps:
            return short
        longer, longer_nodes = self._compile(request, Abridgement(2 * _FEW_STEPS))
        usual = sum(few.steps.values()) / len(few.steps)

        def extended(first: int, second: int, layer: str = "") -> int:
            return first + round((second - first) * (few.steps.get(layer, usual) / _FEW_STEPS - 1))

        def by_layer(first: Counter[str], second: Counter[str]) -> Counter[str]:
            return Counter({key: extended(first[key], second[key], key) for key in second})

        sizes = by_layer(short.output.bytes, longer.output.bytes)
        work = by_layer(short.output.multiply_adds, longer.output.multiply_adds)
        nodes = extended(short_nodes, longer_nodes)
        if max(nodes / limits.MAX_NODES, sizes.total() / MAX_MESSAGE_BYTES) > _TRUSTED_SHARE:
            return self._compile(request, None)[0]
        output = Tally(sizes, work, longer.output.is_dynamic)
        return replace(longer, output=output, bytes=sizes.total())

    def _compile(self, request: Request, abridgement: Abridgement | None) -> tuple[Overhead, int]:
        """The cost of the output, and the number of nodes in the graph that it is written from."""
        compilation = Compilation(request)
        assert compilation.target is not None
        if compilation.target.unrolls_evenly:
            compilation.abridgement = abridgement
        # A user's pass may look at the target, and quantising keeps a state beside the graph.
        is_plain = not (request.passes or request.added or request.settings.quantization)
        common = tuple(takewhile(lambda p: is_plain and not p.needs_target, compilation.passes))
        key, ran = (common, compilation.target.keeps_structure), count(1)

        def keep(record: PassRecord, graph: Graph) -> None:
            if next(ran) == len(common) and key not in self._optimized:
                self._optimized[key] = graph.copy()

        if key in self._optimized:
            del compilation.passes[: len(common)]
        graph = self._optimized.get(key, self._graph).copy()
        overhead = compilation.run(graph, [keep], self._model).overhead
        assert overhead is not None
        return overhead, len(graph)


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
    lacks_weights = cause_of(error, NoDataError)  # which the other targets would read later
    outcomes = _try_others(source(), refused, () if lacks_weights else targets())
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
    survey = Survey(graph)
    common = replace(request, target=None, target_options={}, passes=None, added=())
    for name in names:
        if name != request.target:
            # Options that both targets have are kept: without --loss, one might refuse to train.
            known = {field.name for field in targets()[name].option_fields()}
            shared = {key: value for key, value in request.target_options.items() if key in known}
            other = replace(common, target=name, target_options=shared)
            yield name, survey.attempt(other)
