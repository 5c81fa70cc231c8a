"""Writes a Loop as a Scan, for a recurrence that can be neither one ONNX op nor unrolled."""

from __future__ import annotations

from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import OnnxEmitter, Tensor
from kcc.backends.onnx.ops.checks import is_portable
from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import static

table = OpTable()


def _why_not_loop(op: ops.Loop, query: Query, *operands: Value) -> str | None:
    return "--unroll allows it no loop" if is_portable(query) else None


@table.op(ops.Loop, why_illegal=_why_not_loop)
def scan(op: ops.Loop, e: OnnxEmitter, *operands: Value) -> list[Tensor]:
    sequences, first = op.unpack(operands)
    # Under a mask the output is not always state 0, so it is carried too.
    carried = [*op.states, *["previous"] * ("real" in sequences)]
    zeros = _zero_state(op, e, operands[0])
    starts = [e[first[name]] if name in first else zeros for name in carried]
    step = _with_scan_ports(op, carried, list(sequences))
    attributes: dict[str, object] = {"num_scan_inputs": len(sequences)}
    for side, count in (("input", len(sequences)), ("output", int(op.sequences))):
        if count:
            attributes[f"scan_{side}_axes"] = (1,) * count
            attributes[f"scan_{side}_directions"] = (int(op.reverse),) * count
    inputs = [*starts, *(e[x] for x in sequences.values())]
    call = e.new_call("Scan", inputs, attributes, len(step.outputs))
    call.body = type(e)(step, e.target, e.names).run()
    states, rest = call.outputs[: len(op.states)], call.outputs[len(op.states) :]
    return [rest[-1] if rest else states[0], *states]


def _zero_state(op: ops.Loop, e: OnnxEmitter, steps: Value) -> Tensor:
    """A state has the sizes of a step, but for its last."""
    units = static(op.body.outputs[0].value.shape[-1:])
    leading = views.size_of(e, steps, [0, *range(2, steps.rank - 1)])
    return e.add("ConstantOfShape", e.add("Concat", leading, e.ints(units), axis=0))


def _with_scan_ports(op: ops.Loop, carried: list[str], scanned: list[str]) -> Graph:
    """The body with its ports in Scan's order: the carried values, then the sequences."""
    step = op.body.copy()
    output, *states = step.outputs
    if "previous" in carried and all(port.name != "previous" for port in step.inputs):
        Builder(step).input("previous", output.value.shape)
    step.inputs.sort(key=lambda port: [*carried, *scanned].index(port.name))
    step.outputs = [*states, *[output] * (("previous" in carried) + op.sequences)]
    return step
