"""Warns of calibration data that is scaled otherwise than the training data was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.opaque import refuse_opaque
from kcc.compiler.ir.types import Array, DType
from kcc.passes.analysis.constants import scalar_of
from kcc.passes.decompose.activations import Activated
from kcc.passes.quantization.session import Session

_ROWS = 16
_FAR = 10
"""How many times wider or narrower than expected is far. The usual mistakes are 127 and 255."""
_HUGE_LOGITS = 200
"""A trained model's logits lie far closer together than this."""
_SIGMOID = ops.Unary("sigmoid")


def check(graph: Graph, session: Session) -> None:
    refuse_opaque(graph, [port.value for port in graph.outputs])
    session.open_rows(graph)
    witnesses = list(_witnesses(graph))
    watched = {node.operands[0] for node in witnesses}
    seen: dict[Value, list[Array]] = defaultdict(list)
    ends: list[float] = []

    def observe(value: Value, y: Array) -> None:
        if value in watched:
            seen[value].append(y)

    for batch in session.rows.for_testing("checking the data", _ROWS):
        session.run(graph, batch, observe)
        ends += [float(end) for x in batch for end in (x.min(), x.max())]
    for node in witnesses:
        if sign := _sign_of_misfit(node, seen[node.operands[0]]):
            graph.warn(
                f"the calibration data, from {min(ends):.3g} to {max(ends):.3g}, is far from what "
                f"the model expects: layer {node.layer!r} {sign}. Scale it as it was in training"
            )
            return


def _witnesses(graph: Graph) -> Iterator[Node]:
    """The nodes that say something about the scale of the inputs, in order.

    They are the first batch normalizations, the first kernels after a scaling, and the readers of
    logits.
    """
    raw = {port.value for port in graph.inputs}
    scaled: set[Value] = set()
    unnormalized = set(raw)
    for node in graph.nodes():
        op = node.op
        if unnormalized.isdisjoint(node.operands):
            continue
        if isinstance(op, ops.BatchNorm):
            yield node
        if isinstance(op, ops.BatchNorm | ops.Normalize):
            continue
        unnormalized.update(node.results)
        is_last_sigmoid = op == _SIGMOID and graph.is_output(node.result)
        reads_scaled = isinstance(op, Activated | ops.Recurrent) and node.operands[0] in scaled
        if isinstance(op, ops.Softmax) or is_last_sigmoid or reads_scaled:
            yield node
        elif node.operands[0] in raw and isinstance(op, ops.Elementwise | ops.ChannelAffine):
            raw.add(node.result)
            if _scales_to_one(node) or node.operands[0] in scaled:
                scaled.add(node.result)


def _scales_to_one(node: Node) -> bool:
    """As `x / 255` or a Normalization does, and `x * 255` does not."""
    if node.op == ops.Binary("mul") and (scalar_of(node.operands[1]) or 0) > 1:
        return False
    is_product = node.op in (ops.Binary("mul"), ops.Binary("div")) and node.operands[1].is_constant
    return is_product or isinstance(node.op, ops.ChannelAffine)


def _sign_of_misfit(node: Node, batches: list[Array]) -> str | None:
    op = node.op
    if not batches or node.operands[0].type.dtype is not DType.FLOAT32:
        return None
    if isinstance(op, ops.Softmax):
        gaps = np.concatenate([np.ptp(y, op.axis).ravel() for y in batches])
        is_huge = _HUGE_LOGITS < (gap := np.median(gaps)) < 1e8  # a mask makes a larger one
        return f"gets logits that lie {gap:.3g} apart" if is_huge else None
    if op == _SIGMOID:
        size = np.median(np.abs(np.concatenate(batches, None)))
        return f"gets logits as large as {size:.3g}" if size > _HUGE_LOGITS / 2 else None
    axis = op.axis if isinstance(op, ops.BatchNorm) else -1
    if len({y.shape[axis] for y in batches}) > 1:
        return None
    x = np.concatenate([np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis]) for y in batches])
    if isinstance(op, ops.BatchNorm):
        mean, variance = (v.weight.read() for v in node.operands[3:])
        live = variance > op.epsilon * 1e-3
        x = (x - mean)[:, live] / np.sqrt(variance[live])
    if not x.size:
        return None
    distance = np.median(np.sqrt(np.mean(np.square(x, dtype=np.float64), 0)))
    spread = x.std(0, np.float64).max()
    if distance > _FAR * (1 if isinstance(op, ops.BatchNorm) else 2):
        return f"gets values about {distance:.0f} times too large"
    if len(x) >= _ROWS and 0 < spread < 0.3 / _FAR:
        return f"gets values that vary about {1 / spread:.0f} times too little"
    return None
