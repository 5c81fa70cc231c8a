"""Turns a model of sequences into a model of one step, with its states as ports."""

from dataclasses import replace
from enum import Enum

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Port, Value, operands_first
from kcc.compiler.ir.types import BATCH, Dim
from kcc.passes.manager import Pass


class _Time(Enum):
    """Where a value has its steps."""

    IN_BATCH = 0
    AXIS_1 = 1
    LAST_ONLY = -1


@Pass.of("one-step", changes_results=True)
def one_step(graph: Graph) -> None:
    """Makes a recurrent model take one step per call, with every state a pair of ports.

    T calls must give what T steps gave, so a layer that looks across the steps is refused.
    """
    recurrent = [node for node in graph.nodes() if isinstance(node.op, ops.Recurrent)]
    if not recurrent:
        return
    steps = recurrent[0].operands[0].shape[1]
    feeding = set(operands_first(node.operands[0].node for node in recurrent))
    times = {
        x: _Time.AXIS_1
        for x in (port.value for port in graph.inputs if not port.state)
        if x.shape[1:2] == (steps,) and (x.rank > 2 or x.node in feeding)
    }
    _follow_time(graph, times, steps)
    _rebuild(graph, times)


def _follow_time(graph: Graph, times: dict[Value, _Time], steps: Dim) -> None:
    carried = {port.value for port in graph.inputs if port.state}
    for node in graph.nodes():
        found = {times[x] for x in node.operands if x in times}
        if isinstance(node.op, ops.Recurrent):
            operands = node.op.unpack(node.operands)
            if node.op.reverse:
                _refuse(graph, node, "it runs backwards, so it needs the whole sequence")
            if not carried.issuperset(operands.states):
                _refuse(graph, node, "its first state comes from the model, not from the last call")
            in_step = steps == 1 or times.get(operands.x) is _Time.AXIS_1
            if not in_step or operands.x.shape[1] != steps:
                _refuse(graph, node, "its steps are not those of the model's input")
            times.update(dict.fromkeys(node.results, _Time.LAST_ONLY))
            if node.op.sequences:
                times[node.result] = _Time.AXIS_1
        elif found and steps != 1:
            after = _time_after(node, found.pop(), steps, times) if len(found) == 1 else None
            if after is None:
                _refuse(graph, node, "it looks at several steps at once, or at a step's position")
            times.update(dict.fromkeys(node.results, after or _Time.LAST_ONLY))
    if steps == 1:
        times.clear()


def _time_after(node: Node, time: _Time, steps: Dim, times: dict[Value, _Time]) -> _Time | None:
    """Where the node's result has the steps, or None if it does not treat each step by itself."""
    op, x, axis = node.op, node.operands[0], time.value
    if time is _Time.LAST_ONLY:
        return time
    if isinstance(op, ops.Reshaping | ops.Broadcast):
        shape = node.result.shape
        if isinstance(op, ops.Broadcast) and x not in times and x.shape[axis] != 1:
            return None
        if shape[:2] == (BATCH, steps):
            return _Time.AXIS_1
        return _Time.IN_BATCH if shape[:1] == (BATCH * steps,) else None
    if isinstance(op, ops.Slice) and op.axis == 1 == axis and op.step == 1:
        last = steps - 1 if isinstance(steps, int) else -1
        return _Time.LAST_ONLY if op.start == last and node.result.shape[1] == 1 else None
    if isinstance(op, ops.Gather) and x not in times:
        return time if op.axis == 0 else None
    if isinstance(op, ops.SpatialOp):
        pointwise = (
            isinstance(op, ops.Conv) and not op.channels_first and node.operands[1].shape[0] == 1
        )
        return time if axis == 0 or (pointwise and node.result.shape[1] == steps) else None
    if isinstance(op, ops.Linear):
        return time if axis < x.rank - op.axes else None
    if any(y not in times and y.rank == x.rank and y.shape[axis] != 1 for y in node.operands):
        return None
    mixed = op.mixed_axes(*(y.type for y in node.operands))
    return time if min(mixed, default=x.rank) > axis else None


def _refuse(graph: Graph, node: Node, reason: str) -> None:
    raise UnsupportedError(
        f"{graph.info.source}: this model cannot run one step per call",
        [node.refusal(reason)],
        "Leave out --stateful, or end the model before that layer with --trim.",
    )


def _rebuild(graph: Graph, times: dict[Value, _Time]) -> None:
    old_nodes = [node for node in graph.nodes() if not isinstance(node.op, ops.Load)]
    inputs, outputs = len(graph.inputs), len(graph.outputs)
    clones: dict[Value, Value] = {}
    for node in old_nodes:
        results = _for_one_step(graph, node, [clones.get(x, x) for x in node.operands], times)
        for old, new in zip(node.results, results, strict=True):
            clones[old] = new
            new.layer_outputs += old.layer_outputs
    for ports, count in ((graph.inputs, inputs), (graph.outputs, outputs)):
        ports[:count] = [replace(p, value=clones.get(p.value, p.value)) for p in ports[:count]]
    for node in reversed(old_nodes):
        graph.remove(node)
        if type(clones[node.result].op) is type(node.op):
            graph.rename(clones[node.result].node, node.name)
    graph.remove_dead(graph.nodes())


def _for_one_step(
    graph: Graph, node: Node, operands: list[Value], times: dict[Value, _Time]
) -> list[Value]:
    b, op, time = Builder(graph, node.layers), node.op, times.get(node.result)
    if isinstance(op, ops.Recurrent):
        return _with_state_ports(b, node, op, operands)
    if time in (_Time.AXIS_1, _Time.IN_BATCH):
        type_ = node.result.type.with_size(time.value, 1 if time.value else BATCH)
        if isinstance(op, ops.Input):
            return [b.add(ops.Input(type_))]
        if isinstance(op, ops.Reshape | ops.Broadcast):
            change = b.reshape if isinstance(op, ops.Reshape) else b.broadcast
            return [change(operands[0], type_.shape, operands[1:])]
    if (
        isinstance(op, ops.Slice)
        and time is _Time.LAST_ONLY
        and times[node.operands[0]] is not time
    ):
        return operands
    return list(b.add_node(op, *operands).results)


def _with_state_ports(
    b: Builder, node: Node, op: ops.Recurrent, operands: list[Value]
) -> list[Value]:
    names, states = [], []
    if not op.has_states:
        names = [f"{node.name}_{letter}" for letter in "hc"[: op.cell.states]]
        states = [b.add(ops.Input(node.results[1].type), name=f"{name}_in") for name in names]
        position = len(operands) - op.has_mask
        operands[position:position] = states
    output, *last = b.add_node(replace(op, has_states=True), *operands).results
    for name, first, final in zip(names, states, last, strict=False):
        b.graph.inputs.append(Port(first.name, first, state=name))
        b.graph.outputs.append(Port(f"{name}_out", final, state=name))
    if op.has_mask and not op.zero_masked:  # a masked step repeats the last call's output
        output = b.expand_dims(last[0], 1) if op.sequences else last[0]
    return [output, *last]
