"""Draws seeded inputs that suit a model: its range of data, valid ids, and padded steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import InputError, UnsupportedError
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import BATCH, Array, Dim, DType, inverse
from kcc.passes.analysis.constants import scalar_of
from kcc.verification.data_range import IDS, SCALED, SMALL_IDS, TABLE, Hint, HintPropagator
from kcc.verification.trial import Trial

_DYNAMIC_SIZES = (16, 32, 64, 224, 256, 512, 8, 4)  # the last suit a short table of positions
_RANGES = ((-1.0, 1.0), (0.05, 0.95))  # the second suits roots and logarithms
_SCALES = (100.0, 10.0, 1e-3)
_BATCH, _BATCH_IF_LARGE = 8, 3
_LARGE = 1 << 19
"""A model is large if its weights and its results for one sample have more elements than this."""
_KEEPS_VALUES = ops.Cast | ops.Reshape | ops.Flatten | ops.Slice | ops.Transpose | ops.Concat
_ABS = ops.Unary("abs")


@dataclass(frozen=True)
class _Plan:
    batch: int
    dynamic_size: int
    bounds: tuple[float, float]
    follows_model: bool
    """Whether floats follow the hints from the model. Ids always do."""
    least_id: int = 0
    scale: float = 1.0


def draw_trials(graph: Graph, batch: int | None = None) -> list[Trial]:
    """One trial in the model's range of data, then one at each other scale that it can take.

    A large model gets fewer samples and one other scale.
    """
    is_large = _size_of(graph) > _LARGE
    # A SavedModel that was traced for one sample may take no more.
    batches = [batch] if batch else [_BATCH_IF_LARGE if is_large else _BATCH, 1]
    plan, baseline = _baseline_trial(graph, batches)
    others = {
        f"inputs spread {scale:g} times as widely as its data": replace(plan, scale=scale)
        for scale in _SCALES
    }
    others["inputs between -1 and 1"] = replace(plan, follows_model=False)
    trials = [baseline]
    for description, other in list(others.items())[: 1 if is_large else None]:
        inputs = _draw(graph, replace(other, batch=batch or 1) if is_large else other)
        if any(all(map(np.array_equal, inputs, trial.inputs)) for trial in trials):
            continue
        try:
            trial = Trial(graph, inputs, description, baseline)
        except InputError:  # ids are computed from these numbers
            continue
        is_in_domain = trial.expected.out_of_range <= baseline.expected.out_of_range
        if is_in_domain and (other.follows_model or _is_near(trial, baseline)):
            trials.append(trial)
    return trials


def _is_near(trial: Trial, baseline: Trial) -> bool:
    """Whether no layer's result is far larger than in the baseline.

    Inputs near zero mean nothing to a model of latitudes, or to one with a constant column.
    """
    return all(
        reading.magnitude <= max(_SCALES) * max(baseline.expected.readings[point].magnitude, 1)
        for point, reading in trial.expected.readings.items()
    )


def _size_of(graph: Graph) -> int:
    return sum(
        math.prod(
            d if isinstance(d, int) else 1 if d == BATCH else _DYNAMIC_SIZES[1] for d in v.shape
        )
        for node in graph.nodes()
        for v in node.results
    )


def _baseline_trial(graph: Graph, batches: list[int]) -> tuple[_Plan, Trial]:
    is_dynamic = any(
        not isinstance(size, int) for port in graph.inputs for size in port.keras_type.shape[1:]
    )
    problem = ""
    for batch, size in itertools.product(batches, _DYNAMIC_SIZES[: None if is_dynamic else 1]):
        try:
            return _most_finite_trial(graph, batch, size)
        except (ValueError, InputError) as error:  # these sizes do not fit together
            problem = problem or str(error)
    raise UnsupportedError(
        f"{graph.info.source}: kcc found no inputs to verify with ({problem}); "
        "give sizes with --input-shape and --batch-size, or inputs with --verify-with"
    )


def _most_finite_trial(graph: Graph, batch: int, dynamic_size: int) -> tuple[_Plan, Trial]:
    """The first trial whose values are all finite, or else the one that comes nearest."""
    found: list[tuple[_Plan, Trial]] = []
    problem = InputError("")
    for follows_model in (True, False):
        for least_id, bounds in enumerate(_RANGES):
            plan = _Plan(batch, dynamic_size, bounds, follows_model, least_id)
            inputs = _draw(graph, plan)
            if any(all(map(np.array_equal, inputs, trial.inputs)) for _, trial in found):
                continue
            try:
                found.append((plan, Trial(graph, inputs)))
            except InputError as error:  # an id is outside its table
                problem = error
                continue
            if not found[-1][1].expected.out_of_range:
                return found[-1]
    if not found:
        raise problem
    return min(found, key=lambda pair: len(pair[1].expected.out_of_range))


def _draw(graph: Graph, plan: _Plan) -> list[Array]:
    random = np.random.default_rng(0)
    sizes: dict[Dim, int] = {
        dim: plan.batch if dim == BATCH else plan.dynamic_size
        for port in graph.inputs
        for dim in port.value.shape
        if not isinstance(dim, int)
    }

    def near_zero(shape: tuple[int, ...]) -> Array:
        return random.uniform(*plan.bounds, shape) * plan.scale

    def sample(port: Port, hint: Hint) -> Array:
        dtype, shape = port.value.type.dtype, hint.numbers.shape
        lowest = {DType.UINT8: TABLE, DType.BOOL: math.inf}.get(dtype, SCALED)
        is_hinted = hint.priority >= (lowest if plan.follows_model else IDS)
        if dtype is DType.FLOAT32:
            return np.where(is_hinted, hint.numbers, near_zero(shape))
        limit = {DType.BOOL: 2, DType.UINT8: 256}.get(dtype, SMALL_IDS)
        data = random.integers(0 if dtype is DType.BOOL else plan.least_id, limit, shape)
        low, high = (0, 255) if dtype is DType.UINT8 else (-(2**31), 2**31 - 1)
        return np.where(is_hinted, np.clip(np.rint(hint.numbers), low, high), data)

    inputs = []
    hints = HintPropagator(sizes, near_zero, random).of_inputs(graph)
    for port, hint in zip(graph.inputs, hints, strict=True):
        data = sample(port, hint).transpose(inverse(port.perm))
        _pad_steps(graph, port.value, data)
        inputs.append(data.astype(port.value.type.dtype))
    return inputs


def _pad_steps(graph: Graph, start: Value, data: Array) -> None:
    fills = (_mask_value(graph, *use) for use in _readers(graph, start))
    padding = next((fill for fill in fills if fill is not None), None)
    if padding is not None and data.ndim > 1 and data.shape[1] > 2:
        data[0, -max(data.shape[1] // 3, 1) :] = padding
        data[1:, 0] = data[2:, data.shape[1] // 2] = padding


def _readers(graph: Graph, start: Value) -> Iterator[tuple[Node, int]]:
    """The uses of an input, directly or through ops that only move or cast its elements."""
    pending, seen = [start], {start}
    while pending:
        for node, position in graph.uses(pending.pop()):
            yield node, position
            if isinstance(node.op, _KEEPS_VALUES | ops.TrainingOnly) and node.result not in seen:
                seen.add(node.result)
                pending.append(node.result)


def _mask_value(graph: Graph, node: Node, position: int) -> float | None:
    """The padding value, if this use computes a mask: by `==`, `!=` or `abs(x - value)`."""
    if node.op in (ops.Cast(DType.BOOL), _ABS):
        return 0.0
    is_distance = node.op == ops.Binary("sub") and any(
        u.op == _ABS for u in graph.users(node.result)
    )
    if is_distance or node.op in (ops.Binary("equal"), ops.Binary("not_equal")):
        return scalar_of(node.operands[1 - position])
    return None
