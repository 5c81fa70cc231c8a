"""SimpleRNN, GRU, LSTM and ConvLSTM, alone or as a Bidirectional."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Operation, Tensor
from kcc.backends.keras.ops.activations import HARD_SIGMOID, activation_layer, activation_name
from kcc.backends.keras.ops.spatial import conv_config, is_strided_and_dilated, paddings
from kcc.backends.keras.parameters import is_absent, layer_with
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import known, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.spatial import dilated
from kcc.passes.analysis.constants import scalar_of
from kcc.passes.decompose.recurrent import recurrent_as_loop

table = OpTable()

Cell = ops.SimpleCell | ops.GruCell | ops.LstmCell | ops.ConvLstmCell
_KINDS = {ops.SimpleCell: "SimpleRNN", ops.GruCell: "GRU", ops.LstmCell: "LSTM"}
_MERGE_MODES: dict[object, str] = {ops.Binary("add"): "sum", ops.Binary("mul"): "mul"}


def _slope(function: ops.Unary) -> float:
    """How much steeper it is than Keras 3's hard sigmoid, if it is another one.

    Before Keras 3 that had a slope of 1/5, not 1/6. The gate's weights make up the difference.
    """
    is_other = (function.fn, function.beta) == ("hard_sigmoid", 0.5) and function != HARD_SIGMOID
    return function.alpha / HARD_SIGMOID.alpha if is_other else 1.0


def _activation(function: ops.Unary) -> str | Operation | None:
    name = activation_name(HARD_SIGMOID if _slope(function) != 1 else function)
    return name or activation_layer(function)


def _functions(cell: Cell) -> list[ops.Unary]:
    """The function of each gate, in order."""
    if isinstance(cell, ops.SimpleCell):
        return [cell.activation]
    return [cell.gate, cell.gate, cell.activation, cell.gate][: cell.gates]


def _conv_padding(cell: ops.ConvLstmCell, x: Value, kernel: Value) -> str | None:
    window = static(kernel.shape[:-2])
    words = paddings(cell.conv, x.shape[2:-1], dilated(window, cell.conv.dilations))
    if is_strided_and_dilated(cell.conv) or cell.recurrent_conv != cell.size_keeping(window):
        return None
    return next((word for word in words if word != "causal"), None)


def _why_not(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    cell, w = op.cell, op.unpack(operands)
    if not isinstance(cell, Cell):
        return "Keras has no such cell"
    # An LSTM applies its activation to its state too, which no weight can scale.
    is_unscalable = cell.states > 1 and _slope(cell.activation) != 1
    if is_unscalable or not all(map(_activation, _functions(cell))):
        return "Keras 3 has no name for its activation"
    if isinstance(cell, ops.ConvLstmCell) and known(w.x.shape[2:]) is None:
        return "Keras 3's ConvLSTM needs the sizes of its frames; give --input-shape"
    if isinstance(cell, ops.ConvLstmCell) and not _conv_padding(cell, w.x, w.kernel):
        return "Keras has no ConvLSTM with that padding"
    return why_not_constants(op, query, *operands)


@table.op(ops.Recurrent, why_illegal=_why_not, avoid=[recurrent_as_loop])
def recurrent(op: ops.Recurrent, e: KerasEmitter, *operands: Value) -> list[Tensor]:
    if forward := _forward_half(e):
        return _bidirectional(e, forward, e.node)
    y = _call(e, _layer(e, e.node), e.node)
    states = [y._replace(position=1 + i) for i in range(op.cell.states)]
    return [e.flipped(y, 1) if op.reverse and op.sequences else y, *states]


def _op_of(node: Node) -> ops.Recurrent:
    assert isinstance(node.op, ops.Recurrent)
    return node.op


def _sequence(node: Node) -> tuple[Value, dict[str, Any]]:
    """The input, from before the mark of the layer's dropout, and the rates in that mark."""
    x = node.operands[0]
    if isinstance(x.op, ops.TrainingEffect) and x.op.layer == "RNN":
        return x.node.operands[0], json.loads(x.op.settings)
    return x, {}


def _layer(e: KerasEmitter, node: Node, *others: Node) -> Operation:
    op = _op_of(node)
    cell, w = op.cell, op.unpack(node.operands)
    assert isinstance(cell, Cell)
    rates = _sequence(node)[1]
    if rates:
        e.kept_effects.add(w.x.node)
    biases = [x for x in (w.bias, w.recurrent_bias) if x]
    biases = [] if all(is_absent(x, 0) for x in biases) else biases
    units = w.recurrent.weight.shape[-2]
    stored = [w.kernel.weight, w.recurrent.weight, *(x.weight for x in biases[:1])]
    if len(biases) > 1:
        stored[2] = Weight.concatenate([x.weight.reshape(1, -1) for x in biases], 0)
    slopes = np.repeat([_slope(function) for function in _functions(cell)], units)
    if (slopes != 1).any():
        stored = [weight * slopes for weight in stored]
    # The calls of a shared layer have one config, which must suit them all.
    users = (user for each in (node, *others) for user in e.graph.users(each.operands[1]))
    calls = [user for user in users if isinstance(user.op, ops.Recurrent)]
    masking = [op] if op.has_mask else map(_op_of, calls)
    config: dict[str, Any] = {
        "activation": _activation(cell.activation),
        "use_bias": bool(biases),
        "return_sequences": op.sequences,
        "return_state": any(e.graph.is_used(x) for call in calls for x in call.results[1:]),
        "go_backwards": op.reverse,
        "zero_output_for_mask": any(each.zero_masked for each in masking),
        **rates,
    }
    if not isinstance(cell, ops.SimpleCell):
        config["recurrent_activation"] = _activation(cell.gate)
    if isinstance(cell, ops.GruCell):
        config["reset_after"] = cell.reset_after
    if isinstance(cell, ops.ConvLstmCell):
        kind = f"ConvLSTM{w.x.rank - 3}D"
        config |= conv_config(cell.conv, w.kernel)
        config |= {"filters": units, "padding": _conv_padding(cell, w.x, w.kernel)}
    else:
        kind, config["units"] = _KINDS[type(cell)], units
    weights = [("kernel", w.kernel.weight), ("recurrent", w.recurrent.weight)]
    weights += [("bias", x.weight) for x in biases]
    return layer_with(kind, node, weights, {"cell": stored}, **config)


def _call(e: KerasEmitter, layer: Operation, *nodes: Node) -> Tensor:
    """A mask is always an argument, since releases of Keras differ in which layers pass one on."""
    operands = [_op_of(node).unpack(node.operands) for node in nodes]
    x, mask = _sequence(nodes[0])[0], operands[0].mask
    keywords: dict[str, Any] = {"mask": e[mask]} if mask else {}
    if states := [e[state] for w in operands for state in w.states]:
        keywords["initial_state"] = states
    return e.call(layer, e[x] if mask else e.unmasked(x), **keywords)


def _forward_half(e: KerasEmitter) -> Node | None:
    """The node before this one, if the two are what Keras 3's Bidirectional computes."""
    backward, op = e.node, _op_of(e.node)
    if e.source_class != "Bidirectional" or not op.reverse:
        return None
    runs = [node for node in e.parts[e.origin] if isinstance(node.op, ops.Recurrent)]
    forward = runs[runs.index(backward) - 1]

    def shared(node: Node) -> tuple[object, ...]:
        op = _op_of(node)
        mask = op.unpack(node.operands).mask
        return _sequence(node)[0], mask, op.sequences, op.has_states, op.cell.states

    is_pair = not _op_of(forward).reverse and forward.result in e.tensors
    is_pair = is_pair and forward.result.type == backward.result.type
    # Its halves give zeros at masked steps exactly if they return sequences.
    masks_alike = all(not x.has_mask or x.zero_masked == x.sequences for x in (_op_of(forward), op))
    return forward if is_pair and masks_alike and shared(forward) == shared(backward) else None


def _bidirectional(e: KerasEmitter, forward: Node, backward: Node) -> list[Tensor]:
    """Also gives their tensors to the forward half's results, and to the merge of the two."""
    mode, merged = _merge_of(e, forward.result, backward.result)
    ahead, back = _layer(e, forward, backward), _layer(e, backward, forward)
    layer = Operation.wrapper(
        "Bidirectional",
        {"forward_layer": ahead, "backward_layer": back},
        {"merge_mode": mode, "layer": ahead, "backward_layer": back},
    )
    y = _call(e, layer, forward, backward)
    outputs, count = 1 if merged else 2, len(forward.results) - 1
    states = [y._replace(position=outputs + i) for i in range(2 * count)]
    e.tensors.update(zip(forward.results, [y, *states[:count]], strict=True))
    e.tensors.update(dict.fromkeys(merged, y))
    return [y._replace(position=outputs - 1), *states[count:]]


def _merge_of(e: KerasEmitter, ahead: Value, back: Value) -> tuple[str | None, list[Value]]:
    """The merge mode, and the values from the two halves up to the layer's output."""
    if not (e.graph.has_one_use(ahead) and e.graph.has_one_use(back)):
        return None, []
    (merge,) = e.graph.users(ahead)
    modes = _MERGE_MODES | {ops.Concat(ahead.rank - 1): "concat"}
    if merge.operands != (ahead, back) or merge.op not in modes or merge.layer != e.origin:
        return None, []
    if modes[merge.op] == "sum" and e.is_inner(merge.result):
        (user,) = e.graph.users(merge.result)
        if user.op == ops.Binary("mul") and scalar_of(user.operands[1]) == 0.5:
            return "ave", [merge.result, user.result]
    return modes[merge.op], [merge.result]
