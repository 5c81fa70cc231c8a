"""Pooling. Caffe rounds the number of windows up, and counts its padding in a mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.arithmetic import scale
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.caffe.ops.movement import take
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.pooling import mean_counting_pads, pad_before_pool

table = OpTable()


class AxisPlan(NamedTuple):
    """How Caffe, which pads both ends alike and rounds the count up, pools one axis."""

    cells: int
    """How much of the input it is given."""
    window: int = 1
    stride: int = 1
    pad: int = 0
    made: int = 1
    kept: range = range(1)
    ratios: tuple[float, ...] = (1.0,)
    """What turns each kept mean, which counts Caffe's padding, into the wanted one."""

    @staticmethod
    def untouched(cells: int) -> AxisPlan:
        return AxisPlan(cells, made=cells, kept=range(cells), ratios=(1.0,) * cells)


def _plan_pool(op: ops.Pool, space: Sequence[int]) -> list[AxisPlan] | None:
    assert not isinstance(op.pads, str)
    axes = zip(space, op.window, op.strides, op.pads, strict=True)
    plans = [_plan_axis(*axis, op.count_pads) for axis in axes]
    return None if None in plans else [plan for plan in plans if plan]


def _plan_axis(
    size: int, window: int, stride: int, pads: tuple[int, int], count_pads: bool
) -> AxisPlan | None:
    before = pads[0]
    starts = range(-before, size + pads[1] - window + 1, stride)
    if before >= window or starts[-1] >= size:
        return None
    wanted = [window if count_pads else min(a + window, size) - max(a, 0) for a in starts]
    if len(starts) == 1:  # OpenCV refuses a window larger than the image
        cells = min(window - before, size)
        return AxisPlan(cells, cells, ratios=(cells / wanted[0],))
    for skipped, padding in enumerate(range(before, window, stride)):
        made = -((window - size - 2 * padding) // stride) + 1
        if (made - 1) * stride >= size + padding:  # the last window would hold no cell
            made -= 1
            size = size if padding else (made - 1) * stride + window
        if made >= skipped + len(starts):
            divisors = (min(a + window, size + padding) - a for a in starts)
            ratios = tuple(d / w for d, w in zip(divisors, wanted, strict=True))
            kept = range(skipped, skipped + len(starts))
            return AxisPlan(size, window, stride, padding, made, kept, ratios)
    return None


def _pool_planes(e: CaffeEmitter, fn: str, x: Blob, rows: AxisPlan, columns: AxisPlan) -> Blob:
    for axis, plan in ((2, rows), (3, columns)):
        x = take(e, x, axis, range(plan.cells))
    settings = {"kernel": (rows.window, columns.window), "stride": (rows.stride, columns.stride)}
    settings |= {"pad": (rows.pad, columns.pad)} if rows.pad or columns.pad else {}
    y = e.add(
        "Pooling",
        [x],
        (*x.shape[:2], rows.made, columns.made),
        (),
        pool="MAX" if fn == "max" else "AVE",
        **{
            f"{key}_{side}": pair[i]
            for key, pair in settings.items()
            for i, side in enumerate("hw")
        },
    )
    y = take(e, take(e, y, 2, rows.kept), 3, columns.kept)
    if fn == "max" or {*rows.ratios, *columns.ratios} == {1.0}:
        return y
    return scale(e, y, 2, Weight.of(np.outer(rows.ratios, columns.ratios)))


def _why_not_pool(op: ops.Pool, query: Query, x: Value) -> str | None:
    if reason := cuts_the_batch(op, query, x):
        return reason
    fits = _plan_pool(op, static(op.space(x.type)))
    return None if fits else "Caffe's Pooling cannot pad like that"


@table.op(ops.Pool, why_illegal=_why_not_pool, prefer=[mean_counting_pads, pad_before_pool])
def emit_pool(op: ops.Pool, e: CaffeEmitter, x: Value) -> Blob:
    """Pooling takes four axes only, so 3-D pools the planes and then the depth."""
    y, batch, (channels, *space) = e[x], x.shape[0], static(x.shape[1:])
    plans = _plan_pool(op, space)
    assert plans is not None
    if len(plans) > 1:
        planes = e.reshape(y, (batch, channels * int(np.prod(space[:-2])), *space[-2:]))
        y = _pool_planes(e, op.fn, planes, *plans[-2:])
    if len(plans) != 2:
        width = int(np.prod([len(plan.kept) for plan in plans[1:]]))
        lines = e.reshape(y, (batch, channels, space[0], width))
        y = _pool_planes(e, op.fn, lines, plans[0], AxisPlan.untouched(width))
    return e.reshape(y, e.result.shape)
