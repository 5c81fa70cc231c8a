"""Moves a graph to the layout, channels first or last, that its target wants."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Axes, inverse, to_channels_first, to_channels_last
from kcc.passes.canonicalize.reordering import reorder_linear_rows
from kcc.passes.canonicalize.shapes import MOVE_RULES, merge_transposes
from kcc.passes.driver import Rewriter, Rule
from kcc.passes.manager import Context, Pass
from kcc.passes.target_info import TargetInfo


@Pass.of("assign-layout", preserves_training=True, needs_target=True)
def assign_layout(graph: Graph, context: Context) -> None:
    """Gives spatial ops the target's layout, and lets elementwise ops follow their operands.

    Each spatial op is put between two Transposes. The second one then moves forward until it
    cancels, meets an op that needs Keras's layout, or becomes the order of a Linear's rows.
    """
    target = context.target
    assert target is not None
    if target.channels_first is None:
        return

    def is_misplaced(node: Node) -> bool:
        return (
            isinstance(node.op, ops.SpatialOp) and node.op.channels_first != target.channels_first
        )

    def stays_legal(node: Node) -> bool:
        return isinstance(node.op, ops.Transpose | ops.Load) or target.takes(node)

    def reads_illegal_transpose(node: Node) -> bool:
        return any(
            isinstance(x.op, ops.Transpose) and not target.takes(x.node) for x in node.operands
        )

    if not any(map(is_misplaced, graph.nodes())):
        return
    walk = _Walk()
    if target.ports_follow_layout:
        _transpose_inputs(graph, target, walk)
    driver = context.driver(graph)
    driver.apply([walk.change_layout.when(is_misplaced)])
    always = [merge_transposes, reorder_linear_rows]
    driver.apply([*always, walk.follow_operands], allowed=stays_legal)
    driver.apply([*always, walk.follow_operands.when(reads_illegal_transpose)])
    if target.ports_follow_layout:
        _transpose_outputs(graph)
    driver.apply(MOVE_RULES)


def _transposed(b: Builder, x: Value, perm: Axes) -> Value:
    """Like `b.transpose`, but it undoes or shares a Transpose that is already there."""
    if isinstance(x.op, ops.Transpose):
        perm = tuple(map(x.op.perm.__getitem__, perm))
        x = x.node.operands[0]
    equal = () if x.is_constant else (u for u, _ in b.graph.uses(x) if u.op == ops.Transpose(perm))
    shared = next(iter(equal), None)
    return shared.result if shared else b.transpose(x, perm)


class _Walk:
    """The two rules of the walk. Only the Transposes back to Keras's layout ever move."""

    def __init__(self) -> None:
        self.returning: set[Node] = set()
        self.change_layout = Rule("change-layout", ops.SpatialOp, self._change_layout)
        self.follow_operands = Rule("follow-operands", Op, self._follow_operands)

    def back(self, b: Builder, y: Value, perm: Axes) -> Value:
        result = b.transpose(y, inverse(perm))
        if result is not y:
            self.returning.add(result.node)
        return result

    def _change_layout(self, op: ops.SpatialOp, b: Rewriter, x: Value, *weights: Value) -> Value:
        perm = to_channels_last(x.rank) if op.channels_first else to_channels_first(x.rank)
        flipped = replace(op, channels_first=not op.channels_first)
        return self.back(b, b.repeat(b.node, _transposed(b, x, perm), *weights, op=flipped), perm)

    def _follow_operands(self, op: Op, b: Rewriter, *operands: Value) -> Value | None:
        """f(transpose(v)) -> transpose(f(v)), for an op that works in any layout."""
        moved = next((x.op for x in operands if x.node in self.returning), None)
        if not isinstance(moved, ops.Transpose) or not (
            permuted := op.permuted(inverse(moved.perm))
        ):
            return None
        perm = inverse(moved.perm)
        sources = [_transposed(b, x, perm) if x.rank == len(perm) else x for x in operands]
        if any(x.node in self.returning for x in sources):
            return None
        return self.back(b, b.repeat(b.node, *sources, op=permuted), op.result_perm(perm))


def _transpose_inputs(graph: Graph, target: TargetInfo, walk: _Walk) -> None:
    for position, port in enumerate(graph.inputs):
        old = port.value
        if not 3 <= old.rank <= 5 or port.state or port.axes:
            continue
        perm = to_channels_first(old.rank) if target.channels_first else to_channels_last(old.rank)
        if _feeds_misplaced_op(graph, old, perm, target):
            b = Builder(graph, old.node.layers)
            new = b.add(ops.Input(ops.Transpose(perm).infer(old.type)))
            graph.replace(old, walk.back(b, new, perm))
            graph.inputs[position] = replace(port, value=new, axes=perm)
            graph.remove(old.node)
            graph.rename(new.node, old.node.name)


def _feeds_misplaced_op(graph: Graph, start: Value, perm: Axes, target: TargetInfo) -> bool:
    pending, seen = [start], set()
    while pending:
        for user in graph.users(pending.pop()):
            if isinstance(user.op, ops.SpatialOp):
                if user.op.channels_first != target.channels_first:
                    return True
            elif user not in seen and user.op.permuted(perm) and user.result.rank == len(perm):
                seen.add(user)
                pending.append(user.result)
    return False


def _transpose_outputs(graph: Graph) -> None:
    for position, port in enumerate(graph.outputs):
        node = port.value.node
        if isinstance(node.op, ops.Transpose) and node.op.perm[0] == 0 and not port.state:
            axes = tuple(port.perm[axis] for axis in inverse(node.op.perm))
            graph.outputs[position] = replace(port, value=node.operands[0], axes=axes)
            graph.remove_dead([node])
