"""Writes a Recurrent as ONNX's RNN, GRU or LSTM, with both directions in one node if it can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.gates import gate_indices
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import is_portable
from kcc.backends.onnx.ops.elementwise import onnx_name
from kcc.backends.onnx.ops.movement import cut
from kcc.backends.onnx.ops.reductions import reduce
from kcc.compiler import limits, ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Array, DType, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.recurrent import unroll

table = OpTable()

_MASK_OPSET = 12
"""The first opset whose GatherND can pick steps within each sample."""

_KINDS: dict[type[ops.Cell], str] = {
    ops.SimpleCell: "RNN",
    ops.GruCell: "GRU",
    ops.LstmCell: "LSTM",
}
_GATE_ORDER = {"RNN": [0], "GRU": [0, 1, 2], "LSTM": gate_indices("iofc")}
_PLAIN = ("relu", "tanh", "sigmoid", "softsign", "softplus")
_WITH_ALPHA = ("leaky_relu", "thresholded_relu", "elu")
_WITH_BOTH = ("hard_sigmoid", "linear")


def _native_kind(op: ops.Recurrent, opset: int) -> str | None:
    """The ONNX op for this layer, if there is one."""
    if type(op.cell) not in _KINDS or (op.has_mask and opset < _MASK_OPSET):
        return None
    known = _PLAIN + _WITH_ALPHA + _WITH_BOTH
    return _KINDS[type(op.cell)] if all(f.fn in known for f in _functions(op.cell)) else None


def _unportable_feature(op: ops.Recurrent) -> str | None:
    """What some runtimes lack or ignore in this layer's LSTM node."""
    if op.has_mask:
        return "a mask"
    return None if op.cell == ops.LstmCell() else "other activations than tanh and sigmoid"


def _functions(cell: ops.Cell) -> list[ops.Unary]:
    if isinstance(cell, ops.SimpleCell):
        return [cell.activation]
    assert isinstance(cell, ops.GruCell | ops.LstmCell)
    return [cell.gate, *[cell.activation] * cell.states]


def _why_not_recurrent(op: ops.Recurrent, query: Query, x: Value, *rest: Value) -> str | None:
    if reason := why_not_constants(op, query, x, *rest):
        return reason
    kind = _native_kind(op, query.settings.options.opset)
    if not is_portable(query):
        return None if kind else "it has no op for this cell"
    can_unroll = isinstance(x.shape[1], int) and x.shape[1] <= limits.MAX_UNROLLED_STEPS
    if kind != "LSTM" or (can_unroll and _unportable_feature(op)):
        return "--unroll allows it no loop"
    return None


@table.op(ops.Recurrent, why_illegal=_why_not_recurrent, prefer=[unroll])
def recurrent(op: ops.Recurrent, e: OnnxEmitter, *operands: Value) -> Sequence[Tensor]:
    kind = _native_kind(op, e.opset)
    assert kind is not None
    if e.portable and (feature := _unportable_feature(op)):
        e.graph.warn(
            f"{e.node.name!r} stays an LSTM node with {feature}, which some runtimes refuse or get "
            "wrong; --unroll can replace it only if --input-shape fixes the steps, at up to "
            f"{limits.MAX_UNROLLED_STEPS:,}"
        )
    other = _other_direction(op, e)
    nodes = [e.node] if other is None else [other, e.node] if op.reverse else [e.node, other]
    run = _RecurrentNode(op, e, kind, nodes)
    for direction, node in enumerate(nodes):
        e.bind(node.results, run.results(direction))
    if other:
        run.offer_joined()
    return [e[value] for value in e.node.results]


def _other_direction(op: ops.Recurrent, e: OnnxEmitter) -> Node | None:
    """The other half of a Bidirectional, if all its operands have been written."""
    mine = op.unpack(e.node.operands)
    for node in e.graph.users(mine.x):
        if node.op == replace(op, reverse=not op.reverse) and node.result not in e.tensors:
            theirs = op.unpack(node.operands)
            if (
                theirs.x is mine.x
                and theirs.mask is mine.mask
                and theirs.kernel.shape == mine.kernel.shape
                and all(state.is_constant or state in e.tensors for state in theirs.states)
            ):
                return node
    return None


class _RecurrentNode:
    """One RNN, GRU or LSTM node, for one direction or for forward and backward.

    `sequence_lens` can only leave out steps at the end. So under a mask the real steps are gathered
    to the front, and the outputs gathered back; where one should be zero, it is taken from the end.
    """

    def __init__(self, op: ops.Recurrent, e: OnnxEmitter, kind: str, nodes: list[Node]) -> None:
        self.op, self.e, self.nodes = op, e, nodes
        self.operands = [op.unpack(node.operands) for node in nodes]
        first = self.operands[0]
        self.batch, self.steps = first.x.shape[:2]
        self.units = static(first.recurrent.shape)[0]
        self.mask = first.mask
        x, lengths = e[first.x], None
        if self.mask is not None:
            self.real = e.cast(self.mask, DType.INT64)
            self.lengths = reduce(e, "sum", self.real, [1], keepdims=False)
            x, lengths = self._pick(x, self._real_first()), e.cast(self.lengths, DType.INT32)
        starts = zip(*(operands.states for operands in self.operands), strict=True)
        self.sequence, *self.states = e.add_many(
            kind,
            1 + op.cell.states,
            views.transpose(e, x, (1, 0, 2)),
            *self._weights(_GATE_ORDER[kind]),
            lengths,
            *map(self._stack, starts),
            hidden_size=self.units,
            direction="bidirectional" if len(nodes) > 1 else "reverse" if op.reverse else None,
            linear_before_reset=None if first.recurrent_bias is None else 1,
            **_activations(op.cell, len(nodes)),
        )
        if kind == "RNN" and self.mask is not None:
            # Before 1.26, ONNX Runtime gives a sample with no real step another one's state.
            self.states = [e.add("Where", self._ran(), self.states[0], 0.0)]

    def results(self, direction: int) -> list[Tensor]:
        e, op = self.e, self.nodes[direction].op
        assert isinstance(op, ops.Recurrent)
        states = [self._take(state, 0, direction) for state in self.states]
        output = states[0]
        if op.sequences:
            output = views.transpose(e, self._take(self.sequence, 1, direction), (1, 0, 2))
            if self.mask is not None:
                output = self._pick(output, self._sources(op.reverse))
        elif self.mask is not None and op.zero_masked:
            last = ops.Slice(1, 0, 1) if op.reverse else ops.Slice(1, -1, None)
            output = e.add("Where", cut(e, e[self.mask], [last]), output, 0.0)
        if self.mask is not None and op.has_states:  # with no real step the op gives zeros
            pairs = zip(states, self.operands[direction].states, strict=True)
            states = [e.add("Where", self._ran(), last, first) for last, first in pairs]
        return [output, *states]

    def offer_joined(self) -> None:
        """Records the two directions already concatenated, which saves a later Concat its work."""
        e, op = self.e, self.op
        outputs = tuple(node.result for node in self.nodes)
        if op.sequences and (self.mask is None or op.zero_masked):
            e.joined[2, outputs] = self._joined_sequence(outputs)
        elif not op.sequences and (self.mask is None or not op.zero_masked):
            e.joined[1, outputs] = e.add("Flatten", views.transpose(e, self.states[0], (1, 0, 2)))

    def _joined_sequence(self, outputs: Sequence[Value]) -> Tensor:
        e = self.e
        sizes = e.ints([0, 0, 2 * self.units])
        readers = [n for merge in e.graph.users(outputs[0]) for n in e.graph.users(merge.result)]
        if self.mask is None and readers and all(isinstance(n.op, ops.Recurrent) for n in readers):
            # The last transpose cancels against the next layer's first.
            by_step = e.add("Reshape", views.transpose(e, self.sequence, (0, 2, 1, 3)), sizes)
            return views.transpose(e, by_step, (1, 0, 2))
        joined = e.add("Reshape", views.transpose(e, self.sequence, (2, 0, 1, 3)), sizes)
        return joined if self.mask is None else self._pick(joined, self._sources(False))

    def _take(self, x: Tensor, axis: int, direction: int) -> Tensor:
        if len(self.nodes) == 1:
            return views.squeeze(self.e, x, axis)
        return self.e.add("Gather", x, self.e.literal(direction, np.int64), axis=axis)

    def _stack(self, states: Sequence[Value]) -> Tensor:
        rows = [views.unsqueeze(self.e, state, 0) for state in states]
        return rows[0] if len(rows) == 1 else self.e.add("Concat", *rows, axis=0)

    def _pick(self, x: Tensor, steps: Tensor) -> Tensor:
        """`x[sample, steps[sample]]`."""
        return self.e.add("GatherND", x, views.unsqueeze(self.e, steps, 2), batch_dims=1)

    def _ran(self) -> Tensor:
        """Whether each sample has a real step, as a column."""
        e = self.e
        return views.unsqueeze(e, e.add("Greater", self.lengths, e.literal(0, np.int64)), 1)

    def _real_first(self) -> Tensor:
        """The real steps in order, then the masked ones.

        The keys are distinct, since OpenVINO and OpenCV reorder ties, and floats, for Sentis.
        """
        e = self.e
        axis, real = e.literal(1, np.int64), e.cast(self.mask, DType.FLOAT32)
        real_ahead = e.add("CumSum", real, axis, reverse=1)
        minus_masked_behind = e.add("CumSum", e.add("Sub", real, 1.0), axis)
        keys = e.add("Where", self.mask, real_ahead, minus_masked_behind)
        steps = self.steps
        count = e.ints([steps]) if isinstance(steps, int) else views.size_of(e, self.real, [1])
        return e.add_many("TopK", 2, keys, count)[1]

    def _sources(self, reverse: bool) -> Tensor:
        """For each original step, the index of its output among the gathered steps."""
        e = self.e
        one = e.literal(1, np.int64)
        seen = e.add("CumSum", self.real, one)
        if self.op.zero_masked:
            return e.add("Sub", e.add("Mul", seen, self.real), one)
        return e.add("Sub", seen, self.real if reverse else one)

    def _weights(self, order: list[int]) -> list[Tensor | None]:
        """W, R and B: gates in ONNX's order along the rows, after an axis for the direction."""
        e, directions = self.e, len(self.nodes)

        def pack(name: str, parts: list[Weight], shape: tuple[int, ...]) -> Tensor:
            def arrange(*arrays: Array) -> Array:
                gates = [np.split(array.T, len(order)) for array in arrays]
                return np.concatenate([own[g] for own in gates for g in order]).reshape(shape)

            dtype = np.result_type(*(part.dtype for part in parts))
            weight = Weight.compute(arrange, shape, *parts, dtype=dtype)
            weight.move = ("gates",)  # so that int8 kernels stay int8
            return e.once((name, *parts), lambda: e.initializer(weight, f"{e.node.name}/{name}"))

        width, rows = static(self.operands[0].kernel.shape)
        zeros = e.once(("zeros", rows), lambda: Weight.zeros(rows))
        biases = [bias for w in self.operands for bias in (w.bias, w.recurrent_bias)]
        unbiased = all(bias is None or e.is_all(bias, 0) for bias in biases)
        bias_parts = [zeros if bias is None else bias.weight for bias in biases]
        return [
            pack("W", [w.kernel.weight for w in self.operands], (directions, rows, width)),
            pack("R", [w.recurrent.weight for w in self.operands], (directions, rows, self.units)),
            None if unbiased else pack("B", bias_parts, (directions, 2 * rows)),
        ]


def _activations(cell: ops.Cell, directions: int) -> dict[str, Any]:
    if _functions(cell) == _functions(type(cell)()):
        return {}
    functions = [
        ops.Unary("affine", 1.0) if f.fn == "linear" else f for f in _functions(cell) * directions
    ]

    def listed(numbers: list[float]) -> tuple[float, ...] | None:
        # ONNX Runtime hands these to the functions that take one, and Sentis goes by position.
        # Unless every function takes one they are all equal, and repeating them suits both.
        return tuple(map(float, numbers * len(functions)))[: len(functions)] or None

    return {
        "activations": tuple(onnx_name(f.fn) for f in functions),
        "activation_alpha": listed([f.alpha for f in functions if f.fn not in _PLAIN]),
        "activation_beta": listed([f.beta for f in functions if f.fn not in _PLAIN + _WITH_ALPHA]),
    }
