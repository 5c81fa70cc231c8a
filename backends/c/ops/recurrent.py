"""Recurrence as real loops: around a cell's kernel, or around the calls of a Loop's body."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

from kcc.backends.c import packing
from kcc.backends.c.emitter import CEmitter, Repeat
from kcc.backends.c.function import Function
from kcc.backends.c.ops.fusion import Epilogue, unary_formula
from kcc.backends.c.ops.products import multiply, pack_layer, packed
from kcc.backends.c.tensors import Tensor
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ops.recurrent import RecurrentOperands

table = OpTable()

_PlainCell = ops.SimpleCell | ops.GruCell | ops.LstmCell


class Cell(NamedTuple):
    """As in `cell.h`."""

    units: int
    gate: int
    activation: int


def _formulas(cell: _PlainCell) -> list[str | None]:
    """Of the gate and the activation."""
    gate = cell.activation if isinstance(cell, ops.SimpleCell) else cell.gate
    return [unary_formula(gate), unary_formula(cell.activation)]


def _why_not_recurrent(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    if not isinstance(op.cell, _PlainCell) or not all(_formulas(op.cell)):
        return "it has no kernel for this cell"
    return why_not_constants(op, query, *operands)


def _step_kernel(
    e: CEmitter, cell: _PlainCell, w: RecurrentOperands[Value]
) -> tuple[str, list[Tensor]]:
    """Its name, and the weights that it takes."""
    if isinstance(cell, ops.GruCell) and not cell.reset_after:
        matrix = w.recurrent.weight
        parts = matrix[:, : 2 * matrix.shape[0]], matrix[:, 2 * matrix.shape[0] :]
        return "gru_step", [e.store(packing.in_panels(x), ("panels", x)) for x in parts]
    name = {1: "simple_step", 3: "gru_reset_after_step", 4: "lstm_step"}[cell.gates]
    return name, [packed(e, w.recurrent, w.recurrent_bias)]


def _counting(counter: str, steps: int, reverse: bool) -> str:
    if reverse:
        return f"for (int {counter} = {steps - 1}; {counter} >= 0; {counter}--)"
    return f"for (int {counter} = 0; {counter} < {steps}; {counter}++)"


@table.op(ops.Recurrent, why_illegal=_why_not_recurrent)
def recurrent(op: ops.Recurrent, e: CEmitter, *operands: Value) -> list[Tensor]:
    """The input's share of every step is one product. The states are updated where they end."""
    assert isinstance(op.cell, _PlainCell)
    w = op.unpack(operands)
    x, first = e.dense(w.x), list(map(e.dense, w.states))
    (batch, steps, _), units = x.shape, e.shapes[1][1]
    states = [e.new_result(1 + index) for index in range(op.cell.states)]
    is_last_state = not op.has_mask and (steps == 1 or not op.sequences)
    y = states[0].reshape(*e.shapes[0]) if is_last_state else e.new_result()
    outputs = y if op.sequences else y.reshape(batch, 1, units).broadcast((batch, steps, units))
    masks = [e[w.mask]] if w.mask else []
    sums = e.scratch(batch, steps, op.cell.gates * units)
    scratch, (kernel, weights) = e.scratch(sums.shape[2]), _step_kernel(e, op.cell, w)
    formulas = (str(formula).format("v") for formula in _formulas(op.cell))
    numbers = [e.activations.setdefault(formula, len(e.activations)) for formula in formulas]
    with e.function() as f:
        rows = sums.reshape(batch * steps, -1)
        plain = f.declare("epilogue", Epilogue())
        projection = pack_layer(e, w.kernel, w.bias, x.shape[2])
        multiply(f, plain, rows, x.reshape(batch * steps, -1), projection, rows)
        cell = f.declare("cell", Cell(units, *numbers))
        _start(f, states, first, [x, *masks])
        with f.each(1, sums, outputs, *states, *masks) as (projected, results, *others):
            own, mask = others[: len(states)], others[len(states) :]
            real = f.element(mask[0].at("t")) if mask else ""
            f.line(f"int done = {int(bool(first))}; /* steps, and 1 for given states */")
            with f.block(_counting("t", steps, op.reverse)):
                with f.block(f"if ({real})") if mask else nullcontext():
                    arguments = (*map(f.out, own), projected.at("t"), *weights, f.out(scratch))
                    f.call(kernel, cell, "done++", *arguments)
                if mask:  # a masked step repeats the last output, if there was one
                    shown = real if op.zero_masked else f"done > {int(bool(first))}"
                    with f.block(f"if ({shown})"):
                        f.copy(results.at("t"), own[0])
                    with f.block("else"):
                        f.assign(results.at("t"), "0")
                elif not is_last_state:
                    f.copy(results.at("t"), own[0])
    return [y, *states]


def _start(f: Function, states: list[Tensor], first: list[Tensor], others: list[Tensor]) -> None:
    if not first:
        for state in states:
            f.call("memset", f.out(state), 0, state.buffer.bytes)
        return
    read = [x.buffer for x in (*first, *others)]
    for state, given in zip(states, first, strict=True):
        with f.block(f"if ({f.out(state)} != {f.pointer(given)})"):
            f.copy(state, given)
        if given.is_whole and read.count(given.buffer) == 1:
            f.in_place.add((given.buffer, state.buffer))


@table.op(ops.Loop)
def loop(op: ops.Loop, e: CEmitter, *operands: Value) -> list[Tensor]:
    sequences, first = op.unpack(operands)
    state_shape = e.shapes[0][:1] + e.shapes[0][1 + op.sequences :]
    held = {key: e.new(state_shape) for key in ("previous", *op.states)}
    y = e.new_result() if op.sequences else held["previous"]
    with e.function("Start") as f:
        for key, state in held.items():
            if key in first:
                f.copy(state, e[first[key]])
            else:
                f.assign(state, "0")
    counter, outer, e.layers = f"step{len(e.counters) or ''}", e.layers, []
    e.counters.append(counter)
    for port in op.body.inputs:
        e.tensors[port.value] = held.get(port.name) or e[sequences[port.name]].at(counter, 1)
    e.emit_body(op.body)
    # A result that is a view of a state must be saved before any state changes.
    buffers = {state.buffer for state in held.values()}
    results = [e[port.value] for port in op.body.outputs]
    results = [e.copy_of(x) if x.buffer in buffers else x for x in results]
    with e.function("Next") as f:
        for state, result in zip(held.values(), results, strict=True):
            f.copy(state, result)
        if op.sequences:
            f.copy(y.at(counter, 1), results[0])
    e.counters.pop()
    head = _counting(counter, e[operands[0]].shape[1], op.reverse)
    e.layers = [*outer, Repeat(head, e.layers)]
    return [y, *(held[key] for key in op.states)]
