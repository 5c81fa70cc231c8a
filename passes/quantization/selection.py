"""Decides which nodes run in int8.

An op with a kernel does if it can. Any other does only if it lies between such ops, or between one
and an int8 port: elsewhere it would add error and save nothing. So the arithmetic that scales raw
inputs, and a last softmax, stay float beside float ports.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Port, Value
from kcc.compiler.ir.types import DType
from kcc.compiler.ir.weights import Origin
from kcc.passes.analysis.constants import scalar_of
from kcc.passes.analysis.int8 import fixed_grid
from kcc.passes.decompose.activations import Activated
from kcc.passes.quantization.ranges import Bounds
from kcc.passes.quantization.session import Session

KEPT = "as --keep-float asks"
RECURRENT = "a recurrent state would gather error at every step"
NO_KERNEL = "no int8 form"
BESIDE_FLOAT = "next to float ports or layers, where int8 would only add error"

# Padding that a max pool may choose would have to lie on the grid, and be equalised with the rest.
_NEVER_THE_MAXIMUM = -1e9
_CURVES = ("leaky_relu", "hard_swish", "elu", "abs")


class Role(Enum):
    """How an op works on int8."""

    KERNEL = auto()
    """It has a kernel and a bias."""
    TABLE = auto()
    """It looks rows up in an embedding, whose scale its result has."""
    FREE = auto()
    """Its result has a grid of its own."""
    FIXED = auto()
    """Runtimes dictate its result's grid."""
    SAME = auto()
    """Its result has its operand's grid."""
    JOIN = auto()
    """It picks among its operands, which are first brought to its result's grid."""
    CLIP = auto()
    """A ReLU or the like, which a grid within its bounds makes needless."""


def role_of(node: Node) -> Role | None:
    op, operands = node.op, node.operands
    if not operands or node.result.type.dtype is not DType.FLOAT32:
        return None
    if is_embedding(node):
        return Role.TABLE
    if not activations_of(node):
        return None
    if isinstance(op, Activated):
        has_kernel = op.activation == ops.LINEAR and all(x.is_constant for x in operands[1:])
        return Role.KERNEL if has_kernel else None
    if clip_bounds(node):
        return Role.CLIP
    if fixed_grid(node):
        return Role.FIXED
    if isinstance(op, ops.Concat) or op in (ops.Binary("max"), ops.Binary("min")):
        return Role.JOIN
    if isinstance(op, ops.Pad) and op.value:
        is_pooled = all(is_max_pool(user) for user in node.graph.users(node.result))
        return Role.SAME if is_pooled and op.value <= _NEVER_THE_MAXIMUM else None
    if isinstance(op, ops.DataMovement | ops.Pool | ops.Resize) or is_max_pool(node):
        return Role.SAME
    free = {ops.Binary: ("add", "sub", "mul"), ops.Reduce: ("mean",), ops.Unary: _CURVES}
    if getattr(op, "fn", None) in free.get(type(op), ()):
        return Role.FREE
    if op == ops.Binary("div") and operands[1].is_constant:
        return Role.FREE
    return Role.FREE if isinstance(op, ops.MatMul | ops.PRelu | ops.ChannelAffine) else None


def is_embedding(node: Node) -> bool:
    if node.op != ops.Gather(0) or not (table := node.operands[0]).is_constant:
        return False
    is_real = table.type.dtype is DType.FLOAT32 and table.weight.origin is Origin.MODEL
    return is_real and table.rank == 2


def is_max_pool(node: Node) -> bool:
    return isinstance(node.op, ops.Pool | ops.Reduce) and node.op.fn == "max"


def only_selects(node: Node) -> bool:
    """Whether it commutes with rounding and clipping, so that only what passes it needs a range."""
    moves = isinstance(node.op, ops.Rearrangement | ops.Slice)
    return moves or is_max_pool(node) or clip_bounds(node) is not None


def data_operands(node: Node) -> tuple[Value, ...]:
    """Without those that give only indices or sizes."""
    has_one = isinstance(node.op, ops.DataMovement) and not isinstance(node.op, ops.Concat)
    return node.operands[:1] if has_one else node.operands


def activations_of(node: Node) -> list[Value]:
    return [x for x in data_operands(node) if not x.is_constant]


def clip_bounds(node: Node) -> Bounds | None:
    """The bounds of an op that only clips, if 0 lies within them."""
    op, low, high = node.op, -math.inf, math.inf
    if isinstance(op, ops.Unary) and op.fn in ("relu", "clip"):
        low, high = (0.0, high) if op.fn == "relu" else (op.alpha, op.beta)
    elif isinstance(op, ops.Binary) and op.fn in ("min", "max"):
        if (bound := scalar_of(node.operands[1])) is None:
            return None
        low, high = (low, bound) if op.fn == "min" else (bound, high)
    else:
        return None
    return (low, high) if low <= 0 < high else None


def int8_ports(graph: Graph, session: Session) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs that are to be int8."""
    if not session.options.int8_ports:
        return [], []
    exact = _read_exactly(graph)
    inputs, outputs = (
        [p for p in side if p.value.type.dtype is DType.FLOAT32 and not p.state]
        for side in (graph.inputs, graph.outputs)
    )
    return [port for port in inputs if port.value not in exact], outputs


def _read_exactly(graph: Graph) -> set[Value]:
    """The values that become ids or masks with no kernel between. Rounding would break those."""
    exact: set[Value] = set()
    for node in reversed(graph.nodes()):
        is_discrete = node.result.type.dtype is not DType.FLOAT32 or node.result in exact
        if is_discrete and not isinstance(node.op, Activated | ops.Recurrent | ops.Loop):
            exact.update(data_operands(node))
    return exact


class Selection:
    """`roles` has the nodes that run in int8, in order, and `reasons` those that do not."""

    def __init__(
        self, graph: Graph, session: Session, why_not: Callable[[Node], str | None]
    ) -> None:
        self.reasons: dict[Node, str] = {}
        able: dict[Node, Role] = {}
        for node in graph.nodes():
            sides = (data_operands(node), node.results)
            if not all(any(x.type.dtype is DType.FLOAT32 for x in side) for side in sides):
                continue
            role = role_of(node)
            if session.options.spares(node):
                self.reasons[node] = KEPT
            elif node.origin in session.recurrent_layers:
                self.reasons[node] = RECURRENT
            elif role is None:
                self.reasons[node] = NO_KERNEL
            elif reason := why_not(node):
                self.reasons[node] = reason
            else:
                able[node] = role
        inputs, outputs = ({p.value for p in side} for side in int8_ports(graph, session))
        if session.options.int8_ports:  # pixels are as good as int8
            pixels = (p.value for p in graph.inputs if p.value.type.dtype is DType.UINT8)
            inputs.update(user.result for x in pixels for user in graph.users(x))
        self.roles = _leading_to_int8(_fed_by_int8(able, inputs), outputs)
        self.reasons |= {node: BESIDE_FLOAT for node in able if node not in self.roles}


def target_lacks(session: Session, node: Node) -> str | None:
    """Clips need no kernel, since they are left to the grid."""
    if session.target is None or clip_bounds(node) or session.target.has_int8_kernel(node):
        return None
    return f"no int8 kernel in {session.target.name}"


def has_finite_constants(node: Node) -> bool:
    return all(np.isfinite(x.weight.read()).all() for x in node.operands if x.is_constant)


def _fed_by_int8(able: dict[Node, Role], inputs: set[Value]) -> dict[Node, Role]:
    """The kernels, and the nodes that read an int8 value and need no rounding of their own."""
    produced = set(inputs)
    rounded_anyway = {node.operands[0] for node, role in able.items() if role is Role.KERNEL}
    chosen = {}
    for node, role in able.items():
        operands = activations_of(node)
        floats = [x for x in operands if x not in produced]
        is_fed = len(floats) < len(operands) and rounded_anyway.issuperset(floats)
        if is_fed or role in (Role.KERNEL, Role.TABLE):
            chosen[node] = role
            produced.add(node.result)
    return chosen


def _leading_to_int8(fed: dict[Node, Role], outputs: set[Value]) -> dict[Node, Role]:
    """The kernels, and the nodes whose results reach a kernel or an int8 output."""
    wanted, kept = set(outputs), set()
    for node, role in reversed(fed.items()):
        if role in (Role.KERNEL, Role.TABLE) or node.result in wanted:
            kept.add(node)
            wanted.update(activations_of(node))
    for node, role in fed.items():  # these cost nothing, and narrow the range before them
        is_free = role is Role.CLIP or is_max_pool(node)
        if is_free and node.operands[0].node in kept:
            kept.add(node)
    return {node: role for node, role in fed.items() if node in kept}
