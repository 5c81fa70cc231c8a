"""Writes a Loop as a Scan, for a recurrence that can be neither one ONNX op nor unrolled."""

from __future__ import annotations

from kcc.backends.onnx import views
from kcc.backends.onnx.emitter import Emitter, Tensor, writes
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import static
from kcc.compiler.ops import Loop


@writes(Loop)
def scan(op: Loop, e: Emitter, *operands: Value) -> list[Tensor]:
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
    call = e.append("Scan", inputs, attributes, len(step.outputs))
    call.body = Emitter(step, e.opset).body()
    states, rest = call.outputs[: len(op.states)], call.outputs[len(op.states) :]
    return [rest[-1] if rest else states[0], *states]


def _zero_state(op: Loop, e: Emitter, steps: Value) -> Tensor:
    """A state has the sizes of a step, but for its last."""
    units = static(op.body.outputs[0].value.shape[-1:])
    leading = views.size_of(e, steps, [0, *range(2, steps.rank - 1)])
    return e.add("ConstantOfShape", e.add("Concat", leading, e.ints(units), axis=0))


def _with_scan_ports(op: Loop, carried: list[str], scanned: list[str]) -> Graph:
    """A Scan's body takes what is carried, then a step of each sequence; and gives likewise."""
    step = op.body.copy()
    output, *states = step.outputs
    if "previous" in carried and all(port.name != "previous" for port in step.inputs):
        Builder(step).input("previous", output.value.shape)
    step.inputs.sort(key=lambda port: [*carried, *scanned].index(port.name))
    step.outputs = [*states, *[output] * (("previous" in carried) + op.sequences)]
    return step
