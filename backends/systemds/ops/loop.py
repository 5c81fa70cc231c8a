"""A Loop as DML's `for`."""

from __future__ import annotations

from kcc.backends.common.dispatch import computing_nodes
from kcc.backends.systemds import text
from kcc.backends.systemds.script import Matrix, Script, block, writes
from kcc.backends.systemds.selection import fixed
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import product
from kcc.compiler.ops import Loop


@writes(Loop)
def loop(op: Loop, s: Script, *operands: Value) -> list[Matrix]:
    sequences, first = op.unpack(operands)
    batch, (steps,) = operands[0].shape[0], fixed(operands[0].shape[1:2])
    width = product(op.body.outputs[0].value.shape[1:])
    zeros = text.filled("0", batch, width)
    scanned = {name: s.named(s.split(x, 1), f"{name}_steps") for name, x in sequences.items()}
    held = {
        name: s.let(s.split(first[name], 1) if name in first else zeros, batch, width, name)
        for name in ("previous", *op.states)
    }
    output = held["previous"]
    if op.sequences:
        output = s.let(text.filled("0", batch, steps * width), batch, steps * width)
    with s.loop("step", *((steps, 1) if op.reverse else (1, steps))) as step:
        for port in op.body.inputs:
            if port.name in held:
                s.values[port.value] = held[port.name]
            else:
                columns = product(port.value.shape[1:])
                part = f"{scanned[port.name]}[, {block(step, columns)}]"
                s.values[port.value] = s.let(part, batch, columns, port.name)
        layer = s.base
        for node in computing_nodes(op.body):
            s.base = f"{layer}_{node.name}"
            s.translate(node)
        s.base = layer
        for port, variable in zip(op.body.outputs, held.values(), strict=True):
            s.line(f"{variable} = {s.split(port.value, 1)}")
        if op.sequences:
            s.line(f"{output}[, {block(step, width)}] = {held['previous']}")
    return [output, *(held[name] for name in op.states)]
