"""A Loop as DML's `for`."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemds import text
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.matrix import Matrix, block
from kcc.backends.systemds.selection import why_dynamic
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import product, static
from kcc.passes.decompose.recurrent import unroll

table = OpTable()


def _why_dynamic_steps(op: Op, query: Query, x: Value, *others: Value) -> str | None:
    return why_dynamic(x.shape[1:2])


table.lacks(ops.Recurrent, reason=_why_dynamic_steps, avoid=[unroll])


@table.op(ops.Loop, why_illegal=_why_dynamic_steps)
def loop(op: ops.Loop, e: DmlEmitter, *operands: Value) -> list[Matrix]:
    sequences, first = op.unpack(operands)
    batch, (steps,) = operands[0].shape[0], static(operands[0].shape[1:2])
    width = product(op.body.outputs[0].value.shape[1:])
    zeros = text.filled("0", batch, width)
    scanned = {name: e.named(e.split(x, 1), f"{name}_steps") for name, x in sequences.items()}
    held = {
        name: e.let(e.split(first[name], 1) if name in first else zeros, batch, width, name)
        for name in ("previous", *op.states)
    }
    output = held["previous"]
    if op.sequences:
        output = e.let(text.filled("0", batch, steps * width), batch, steps * width)
    with e.loop("step", *((steps, 1) if op.reverse else (1, steps))) as step:
        for port in op.body.inputs:
            if port.name in held:
                e.tensors[port.value] = held[port.name]
            else:
                columns = product(port.value.shape[1:])
                part = f"{scanned[port.name]}[, {block(step, columns)}]"
                e.tensors[port.value] = e.let(part, batch, columns, port.name)
        e.emit_body(op.body)
        for port, variable in zip(op.body.outputs, held.values(), strict=True):
            e.line(f"{variable} = {e.split(port.value, 1)}")
        if op.sequences:
            e.line(f"{output}[, {block(step, width)}] = {held['previous']}")
    return [output, *(held[name] for name in op.states)]
