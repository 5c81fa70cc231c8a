"""Recurrence in terms of its single step."""

from collections.abc import Sequence

from kcc.compiler import limits, ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import DType, Shape, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.recurrent import RecurrentOperands
from kcc.passes.driver import Rewriter, rule

_STEPS_TO_ESTIMATE_FROM = 200


def project_steps(op: ops.Recurrent, b: Builder, w: RecurrentOperands[Value]) -> Value:
    """The kernel and the bias applied to all the steps at once: (batch, steps, ...)."""
    projection = op.cell.projection()
    if isinstance(projection, ops.Linear):
        return b.add(projection, w.x, w.kernel, w.bias)
    batch, steps, *features = w.x.shape
    frames = b.add(projection, b.reshape(w.x, (batch * steps, *features)), w.kernel, w.bias)
    return b.reshape(frames, (batch, steps, *frames.shape[1:]), [w.x])


def advance_step(
    op: ops.Recurrent,
    b: Builder,
    w: RecurrentOperands[Value],
    x: Value,
    states: Sequence[Value],
    real: Value | None = None,
    previous: Value | None = None,
) -> tuple[Value, list[Value]]:
    """The output and the states after one projected step.

    `real` (batch, 1) is 1 or 0, by the mask. `previous` is the last output; if it is left out the
    old state 0 serves, which is the same thing unless the layer has first states.
    """
    advanced = op.cell.step(b, x, states, w)
    if real is None:
        return advanced[0], advanced
    real = b.reshape(real, (real.shape[0], *(1,) * (x.rank - 1)))
    masked = b.minus(1.0, real)
    taken = [b.times(new, real) for new in advanced]
    kept = [b.plus(new, b.times(old, masked)) for new, old in zip(taken, states, strict=True)]
    if op.zero_masked:
        return taken[0], kept
    return kept[0] if previous is None else b.plus(taken[0], b.times(previous, masked)), kept


def step_graph(op: ops.Recurrent, operands: Sequence[Value]) -> Graph:
    """One step as a graph of its own, for a target that has loops.

    Inputs: "x", one step of `project_steps`; "state_0", ...; with a mask, "real" (batch, 1), as
    floats; with a mask and first states, "previous". Outputs: "output", then "state_0", ....
    """
    w = op.unpack(operands)
    state = op.infer(*(operand.type for operand in operands))[1].shape
    b = Builder(Graph(operands[0].node.graph.info))
    x = b.input("x", (*state[:-1], state[-1] * op.cell.gates))
    states = [b.input(f"state_{index}", state) for index in range(op.cell.states)]
    real = b.input("real", (state[0], 1)) if op.has_mask else None
    previous = b.input("previous", state) if _needs_previous(op) else None
    own = w._replace(
        recurrent=b.constant(w.recurrent.weight),
        bias=b.constant(w.bias.weight),
        recurrent_bias=w.recurrent_bias and b.constant(w.recurrent_bias.weight),
    )
    output, states = advance_step(op, b, own, x, states, real, previous)
    b.output("output", output)
    for index, value in enumerate(states):
        b.output(f"state_{index}", value)
    b.graph.remove_dead(b.graph.nodes())
    return b.graph


def _needs_previous(op: ops.Recurrent) -> bool:
    return op.has_mask and op.has_states and not op.zero_masked


@rule(root=ops.Recurrent)
def unroll(op: ops.Recurrent, b: Rewriter, *operands: Value) -> list[Value]:
    """Every step written out. The steps share the Loads of the weights."""
    w = op.unpack(operands)
    steps = w.x.shape[1]
    if not isinstance(steps, int):
        raise UnsupportedError("unrolling it needs the number of steps: give --input-shape")
    if steps > limits.MAX_UNROLLED_STEPS:
        raise UnsupportedError(
            f"{steps:,} steps are past the limit of {limits.MAX_UNROLLED_STEPS:,}"
        )
    projected = project_steps(op, b, w)
    mask = None if w.mask is None else b.cast(w.mask, DType.FLOAT32)
    zeros = _zeros_of(b, b.node.results[1].shape)
    states = list(w.states) or [zeros] * op.cell.states
    output = zeros
    outputs, order = [], -1 if op.reverse else 1
    written = b.abridgement.steps_to_write(b.node.layer, steps) if b.abridgement else steps
    before = len(b.graph)
    for done, step in enumerate(range(steps)[::order][:written]):
        if done == _STEPS_TO_ESTIMATE_FROM:
            _check_growth(b.graph, op, (len(b.graph) - before) // done)
        real = None if mask is None else b.slice(mask, 1, step, step + 1)
        previous = output if _needs_previous(op) else None
        output, states = advance_step(op, b, w, b.index(projected, 1, step), states, real, previous)
        outputs.append(output)
    if not op.sequences:
        return [output, *states]
    parts = [b.expand_dims(each, 1) for each in outputs[::order]]
    if written < steps:
        # Anything of the right shape stands for the other steps. It comes first, so that a reader
        # of the last step alone still needs all that were written.
        rest = b.slice(projected, 1, written, None)
        rest = b.slice(rest, -1, 0, static(output.shape[-1:])[0])
        parts = [*parts, rest] if op.reverse else [rest, *parts]
    return [b.concat(parts, 1), *states]


def _check_growth(graph: Graph, op: ops.Recurrent, nodes_per_step: int) -> None:
    """Refuses now, not a minute later, if this layer and those like it will pass the limit."""
    alike = (n for n in graph.nodes() if isinstance(n.op, ops.Recurrent) and n.op.cell == op.cell)
    steps = sum(size for node in alike if isinstance(size := node.operands[0].shape[1], int))
    if len(graph) + steps * nodes_per_step > limits.MAX_NODES:
        raise UnsupportedError(
            f"unrolled, the model would pass the limit of {limits.MAX_NODES:,} nodes"
        )


def _zeros_of(b: Builder, state: Shape) -> Value:
    """A first state that broadcasts over the batch."""
    return b.constant(
        Weight.zeros((1, *static(size if isinstance(size, int) else 1 for size in state[1:])))
    )


@rule(root=ops.Recurrent)
def recurrent_as_loop(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Sequence[Value] | None:
    """A Loop over the projected steps, for a target that can repeat a subgraph."""
    w = op.unpack(operands)
    if not all(x.is_constant for x in (w.recurrent, w.bias, w.recurrent_bias) if x):
        return None
    masks = [] if w.mask is None else [b.expand_dims(b.cast(w.mask, DType.FLOAT32), -1)]
    loop = ops.Loop(step_graph(op, operands), op.sequences, op.reverse)
    return b.add_node(loop, project_steps(op, b, w), *masks, *w.states).results
