"""Finds where a factor for each channel can pass from the kernels that write it to its readers.

Many ops commute with positive factors: a ReLU, a pool, a sum of two tensors with the same factors.
The values that such ops connect form a *group*.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import networkx as nx
import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, known, product, static
from kcc.passes.decompose.activations import Activated
from kcc.passes.quantization.selection import Role, clip_bounds


@dataclass
class Group:
    axes: dict[Value, int]
    """Its values in order, each with the axis of its channels."""
    channels: dict[Value, Array]
    """For each index along that axis, which of the group's factors it has."""
    writers: list[Node]
    """Empty for a float value, which no kernel of the group has written."""
    readers: list[Node]

    @property
    def size(self) -> int:
        return 1 + max(int(numbers.max()) for numbers in self.channels.values())


def find_groups(graph: Graph, roles: dict[Node, Role]) -> list[Group]:
    """Those between int8 kernels; and one for each float value that such kernels read."""
    # A kernel that layers share keeps its values, or each would need a copy.
    own = {
        node: role
        for node, role in roles.items()
        if role in (Role.KERNEL, Role.TABLE) and graph.has_one_use(kernel_of(node))
    }
    axes = {node.result: _channel_axis(node, node.result) for node in own}
    links: nx.Graph[Value] = nx.Graph()
    links.add_nodes_from(axes)
    sources: dict[Node, list[int]] = {}
    for node in roles:
        if node not in own and (found := _carried(node, axes)):
            axes[node.result], sources[node] = found
            links.add_edges_from((node.operands[i], node.result) for i in sources[node])
    groups = []
    order = {x: index for index, x in enumerate(axes)}
    for values in nx.connected_components(links):
        members = {x: axes[x] for x in sorted(values, key=order.__getitem__)}
        readers = [n for x in members for n, i in graph.uses(x) if i not in sources.get(n, ())]
        is_closed = all(n in own and _reads(n, axes[n.operands[0]]) for n in readers)
        if is_closed and not any(map(graph.is_output, members)):
            writers = [x.node for x in members if x.node in own]
            groups.append(Group(members, _number_channels(members, sources), writers, readers))
    entering = (n.operands[0] for n, role in own.items() if role is Role.KERNEL)
    for x in dict.fromkeys(x for x in entering if x.node not in roles):
        kernels = [node for node in graph.users(x) if own.get(node) is Role.KERNEL]
        members = {x: _channel_axis(kernels[0], x)}
        if readers := [node for node in kernels if _reads(node, members[x])]:
            groups.append(Group(members, _number_channels(members, {}), [], readers))
    return groups


def kernel_of(node: Node) -> Value:
    """The kernel, or an embedding's table. Either has its result's channels last."""
    return node.operands[1 if isinstance(node.op, Activated) else 0]


def _channel_axis(node: Node, x: Value) -> int:
    return node.op.channel_axis(x.rank) if isinstance(node.op, Activated) else x.rank - 1


def _number_channels(axes: dict[Value, int], sources: dict[Node, list[int]]) -> dict[Value, Array]:
    """Channels that are added to one another get one number."""
    numbers: dict[Value, Array] = {}
    same: nx.Graph[int] = nx.Graph()
    for x, axis in axes.items():
        parts = [numbers[x.node.operands[i]] for i in sources.get(x.node, ())]
        if not parts:
            numbers[x] = len(same) + np.arange(static([x.shape[axis]])[0])
            same.add_nodes_from(numbers[x].tolist())
        elif x.op == ops.Concat(axis):
            numbers[x] = np.concatenate(parts)
        else:
            numbers[x] = parts[0]
            for part in parts[1:]:
                same.add_edges_from(zip(parts[0].tolist(), part.tolist(), strict=True))
    merged = np.zeros(len(same), int)
    for number, members in enumerate(nx.connected_components(same)):
        merged[list(members)] = number
    return {x: merged[own] for x, own in numbers.items()}


def _carried(node: Node, axes: dict[Value, int]) -> tuple[int, list[int]] | None:
    """If factors on some operands pass through to the result: its axis, and those operands."""
    op, y = node.op, node.result
    known_at = [i for i, x in enumerate(node.operands) if x in axes]
    if not known_at:
        return None
    x = node.operands[known_at[0]]
    axis = axes[x]
    if op in (ops.Binary("add"), ops.Binary("sub")):
        alike = all(axes.get(v) == axis and v.shape[axis] == y.shape[axis] for v in node.operands)
        return (axis, [0, 1]) if alike else None
    if isinstance(op, ops.Concat):
        alike = all(axes.get(v) == axis for v in node.operands)
        return (axis, known_at) if alike else None
    if op == ops.Binary("mul"):
        return (axis, known_at[:1]) if x.shape[axis] == y.shape[axis] else None
    if known_at[0]:
        return None
    if bounds := clip_bounds(node):
        return (axis, [0]) if bounds[0] == 0 or bounds[0] == -math.inf else None
    if isinstance(op, ops.Reshaping):
        inner = (x.shape[axis], product(x.shape[axis + 1 :]))
        same = (i for i in range(y.rank) if (y.shape[i], product(y.shape[i + 1 :])) == inner)
        return next(((i, [0]) for i in same), None)
    if perm := op.permutation():
        return perm.index(axis), [0]
    if isinstance(op, ops.Reduce) and axis not in op.axes:
        return axis - (0 if op.keepdims else sum(other < axis for other in op.axes)), [0]
    if isinstance(op, ops.Pool | ops.Resize):
        return (axis, [0]) if axis == op.channel_axis(x.rank) else None
    is_leaky = isinstance(op, ops.PRelu) or (isinstance(op, ops.Unary) and op.fn == "leaky_relu")
    is_beside = isinstance(op, ops.Pad | ops.Slice) and axis not in op.mixed_axes(x.type)
    return (axis, [0]) if is_leaky or is_beside else None


def _reads(node: Node, axis: int) -> bool:
    """Whether a kernel sums over this axis of its operand as over channels."""
    op, x = node.op, node.operands[0]
    if isinstance(op, ops.Linear):
        return axis >= x.rank - op.axes and known(x.shape[-op.axes :]) is not None
    return isinstance(op, ops.SpatialOp) and axis == op.channel_axis(x.rank)


def ceiling_of(value: Value) -> float:
    """The upper bound of the ReLU that gives it, if any."""
    return (clip_bounds(value.node) or (0, math.inf))[1]
