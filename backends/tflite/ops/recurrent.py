"""Writes a plain LSTM as the fused builtin, and any other recurrence as a WHILE."""

from __future__ import annotations

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.gates import split_gates
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.tflite.emitter import Source, TfliteEmitter
from kcc.backends.tflite.schema import Subgraph, Tensor
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import Dim, Shape, known, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.recurrent import recurrent_as_loop, unroll

table = OpTable()

_TANH = 4
_MOST_UNROLLED_STEPS = 4


def _why_not_fused(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    if op.cell != ops.LstmCell() or op.has_mask:
        return "its one recurrent builtin is an LSTM with tanh, sigmoid and no mask"
    if operands[0].shape[1] == 1:
        return "one step is faster written out, where XNNPACK takes it"
    return why_not_constants(op, query, *operands)


def _is_short(node: Node) -> bool:
    steps = node.operands[0].shape[1]
    return isinstance(steps, int) and steps <= _MOST_UNROLLED_STEPS


@table.op(
    ops.Recurrent,
    why_illegal=_why_not_fused,
    prefer=[unroll.when(_is_short), recurrent_as_loop, unroll],
)
def lstm(op: ops.Recurrent, e: TfliteEmitter, *operands: Value) -> list[Tensor]:
    w = op.unpack(operands)
    x, state = e[w.x], e.node.results[1].shape
    (batch, steps, _), units = x.shape, state[1]
    # The builtin keeps h and c in variables, which would carry over to the next call. So each is
    # the result of an operator that no runtime folds to a constant, or runs in place.
    like, always = _shaped_like_state(e, x, state), e.literal(True, "bool")
    h, c = [e.add("SELECT_V2", always, first, like, shape=state) for first in w.states] or [
        e.add_like("ZEROS_LIKE", like) for _ in range(2)
    ]
    h.is_variable = c.is_variable = True
    kernels = [
        gate.transpose(1, 0)
        for kernel in (w.kernel, w.recurrent)
        for gate in split_gates(kernel.weight).values()
    ]
    biases = split_gates(w.bias.weight).values()

    def in_order(sequence: Tensor) -> Tensor:
        return e.add_like("REVERSE_V2", sequence, e.literal([1])) if op.reverse else sequence

    inputs: list[Source | None] = [in_order(x), *kernels, *[None] * 3, *biases, None, None, h, c]
    inputs += [None] * 4
    y = e.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, shape=(batch, steps, units), activation=_TANH
    )
    last = e.reshape(e.slice(y, (batch, 1, units), {1: slice(-1, None)}), state)
    # Nothing says that the LSTM writes c. Reading its output too keeps this after it.
    last_c = e.add("SELECT_V2", always, c, last, shape=state)
    return [in_order(y) if op.sequences else last, last, last_c]


def _shaped_like_state(e: TfliteEmitter, steps: Tensor, state: Shape) -> Tensor:
    """Any tensor with a state's shape. It is cut from the steps, if some of its sizes are open."""
    if sizes := known(e.fixed(state)):
        return e[Weight.zeros(sizes)]
    first = e.add("GATHER", steps, e.literal(0), shape=(state[0], *steps.shape[2:]), axis=1)
    return _with_width(e, first, state[-1])


def _with_width(e: TfliteEmitter, x: Tensor, width: Dim) -> Tensor:
    """Any tensor like `x` but for its last size. Unlike a slice, a GATHER takes any rank."""
    zeros = Weight.zeros(static([width])).astype("int32")
    return e.add("GATHER", x, zeros, shape=(*x.shape[:-1], width), axis=len(x.shape) - 1)


@table.op(ops.Loop)
def loop(op: ops.Loop, e: TfliteEmitter, *operands: Value) -> list[Tensor]:
    sequences, first = op.unpack(operands)
    x, state = e[operands[0]], op.body.outputs[0].value.shape
    length = x.shape[1]
    ends = (length - 1, -1) if op.reverse else (0, length)
    carried = {
        name: e.literal(end) if isinstance(end, int) else e.reshape(e.sizes([end], [x]), ())
        for name, end in zip(("step", "stop"), ends, strict=True)
    }
    carried |= {name: e[sequence] for name, sequence in sequences.items()}
    zeros = _shaped_like_state(e, x, state)
    zeros = zeros if zeros.weight else e.add_like("ZEROS_LIKE", zeros)
    carried |= {name: e[first[name]] if first else zeros for name in op.states}
    # Under a mask the output is not always state 0.
    if any(port.name == "previous" for port in op.body.inputs) or (
        "real" in sequences and not op.sequences
    ):
        carried["previous"] = zeros
    if op.sequences:  # every step of it is overwritten
        carried["outputs"] = _with_width(e, x, state[-1])
    results = [e.tensor(tensor.shape, tensor.dtype) for tensor in carried.values()]
    condition, body = _condition(op, e, carried), _body(op, e, carried)
    e.add_many("WHILE", list(carried.values()), results, condition=condition, body=body)
    last = dict(zip(carried, results, strict=True))
    output = last.get("outputs") or last.get("previous") or last[op.states[0]]
    return [output, *(last[name] for name in op.states)]


def _inside(op: ops.Loop, outer: TfliteEmitter, carried: dict[str, Tensor]) -> TfliteEmitter:
    """An emitter for a subgraph that takes what the loop carries."""
    e = type(outer)(op.body, outer.target, outer.names)
    e.node, e.base_name = outer.node, outer.base_name
    e.inputs = [e.tensor(tensor.shape, tensor.dtype) for tensor in carried.values()]
    return e


def _condition(op: ops.Loop, outer: TfliteEmitter, carried: dict[str, Tensor]) -> Subgraph:
    e = _inside(op, outer, carried)
    e.outputs = [e.add("NOT_EQUAL", *e.inputs[:2], shape=(), dtype="bool")]
    return e.subgraph()


def _body(op: ops.Loop, outer: TfliteEmitter, carried: dict[str, Tensor]) -> Subgraph:
    e = _inside(op, outer, carried)
    old = dict(zip(carried, e.inputs, strict=True))
    step = old["step"]
    for port in op.body.inputs:
        tensor = old[port.name]
        if port.name in ("x", "real"):
            tensor = e.add("GATHER", tensor, step, shape=port.value.shape, axis=1)
        e.tensors[port.value] = tensor
    e.emit_nodes(op.body.nodes())
    output, *states = (e[port.value] for port in op.body.outputs)
    new = dict(zip(op.states, states, strict=True)) | {"previous": output}
    new["step"] = e.add_like("ADD", step, e.literal(-1 if op.reverse else 1))
    if op.sequences:
        row = e.reshape(output, (output.shape[0], 1, *output.shape[1:]))
        along_time = e.literal([axis == 1 for axis in range(len(row.shape))])
        corner = e.add_like("MUL", along_time, step)
        new["outputs"] = e.add_like("DYNAMIC_UPDATE_SLICE", old["outputs"], row, corner)
    for name, before in old.items():
        tensor = new.get(name, before)
        is_own = tensor is before or (tensor.producer and tensor not in e.outputs)
        e.outputs.append(tensor if is_own else e.copy(tensor))
    return e.subgraph()
