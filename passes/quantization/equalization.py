"""Equalisation. A tensor has one scale, so a channel far narrower than the widest gets few steps.

The kernels that write a group of values are multiplied by a factor for each channel, and those that
read it are divided by the same, so the model computes what it did.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.quantization.groups import Group, ceiling_of, find_groups, kernel_of
from kcc.passes.quantization.selection import Selection, int8_ports, only_selects, target_lacks
from kcc.passes.quantization.session import Session
from kcc.passes.quantization.weights import set_constant

# A channel that calibration hardly woke is taken to matter at least this much beside the first.
_QUIETEST = 1 / 64
# A depthwise kernel has a scale for each channel that it reads, so it loses nothing by a factor.
_DEPTHWISE_POWER = 0.8
# A float operand has no kernel to take its factors, so they must cut the noise this many times.
_WORTH_A_MULTIPLY = 4


def equalize(graph: Graph, session: Session) -> None:
    session.keep_original(graph)
    roles = Selection(graph, session, lambda node: target_lacks(session, node)).roles
    ports = {port.value for port in int8_ports(graph, session)[0]}
    groups = [group for group in find_groups(graph, roles) if ports.isdisjoint(group.axes)]
    axes = {x: axis for group in groups for x, axis in group.axes.items()}
    # The grid of a value that is only passed on will be that of what it becomes.
    passing = (y.node for y in axes if only_selects(y.node) or isinstance(y.op, ops.Concat))
    passed = {x for node in passing if node in roles for x in node.operands if graph.has_one_use(x)}
    peaks: dict[Value, Array] = {}

    def observe(value: Value, y: Array) -> None:
        if value in axes and value not in passed:
            others = tuple(axis for axis in range(y.ndim) if axis != axes[value])
            peaks[value] = np.maximum(peaks.get(value, 0), np.abs(y).max(others), dtype=np.float64)

    for batch in session.rows.for_fitting("measuring channels") if groups else ():
        session.run(graph, batch, observe)
    for group in groups:
        factors = _factors(group, {x: peaks[x] for x in group.axes if x in peaks})
        if factors is not None:
            _rescale(graph, group, factors)
    graph.remove_dead(graph.nodes())


def _channels_of_kernel(node: Node, axis: int) -> Array:
    """The channel that each element of a kernel multiplies. It broadcasts to the kernel."""
    op, (x, kernel, _) = node.op, node.operands
    (channels,), filters = static([x.shape[axis]]), kernel.weight.shape[-1]
    if isinstance(op, ops.Linear):
        inner = math.prod(static(x.shape[axis + 1 :]))
        return np.asarray(np.arange(kernel.weight.shape[0])[:, None] // inner % channels)
    groups = op.groups if isinstance(op, ops.Conv) else 1
    return np.repeat(np.arange(channels).reshape(groups, -1).T, filters // groups, axis=1)


def _row_sizes(node: Node, axis: int) -> Array | None:
    """How large each channel's weights are beside the others that share their scales."""
    kernel = node.operands[1].weight.read().astype(np.float64)
    if isinstance(node.op, ops.Conv) and kernel.shape[-2] == 1:
        return None
    largest = np.abs(kernel).max(tuple(range(kernel.ndim - 1)))
    squares = (kernel / np.where(largest > 0, largest, 1)) ** 2
    channels = np.broadcast_to(_channels_of_kernel(node, axis), kernel.shape)
    return _relative(np.sqrt(np.bincount(channels.ravel(), squares.ravel())))


def _relative(sizes: Array) -> Array:
    return np.asarray(sizes / np.maximum(sizes.max(-1, keepdims=True), 1e-300))


def _largest(group: Group, sizes: Iterable[tuple[Value, Array]], missing: float) -> Array:
    """For each factor of a group, the largest size of a channel that has it."""
    largest = np.full(group.size, -1.0)
    for x, own in sizes:
        np.maximum.at(largest, group.channels[x], own)
    return np.where(largest < 0, missing, largest)


def _factors(group: Group, peaks: dict[Value, Array]) -> Array | None:
    """They leave a channel's values and the weights that read them equally far below the widest."""
    if not all(np.isfinite(own).all() for own in peaks.values()):
        return None
    rows = ((n.operands[0], _row_sizes(n, group.axes[n.operands[0]])) for n in group.readers)
    mixing = [(x, sizes) for x, sizes in rows if sizes is not None]
    weights = np.maximum(_largest(group, mixing, 1), 1e-12)
    shares = _largest(group, ((x, _relative(own)) for x, own in peaks.items()), 0) * weights
    if not (shares.any() and np.isfinite(shares).all()):
        return None
    power = 0.5 if mixing else _DEPTHWISE_POWER
    factors = weights / np.maximum(_relative(shares), _QUIETEST) ** power
    peak = _largest(group, peaks.items(), 0)
    factors *= peak.max() / (peak * factors).max()
    if not group.writers:
        before, after = _noise(peak, weights), _noise(peak * factors, weights / factors)
        if before < _WORTH_A_MULTIPLY * after:
            return None
    for x, channels in group.channels.items():
        if (ceiling := ceiling_of(x)) < math.inf:
            # A ReLU6 commutes with a factor only where it does not clip, before or after.
            room = ceiling / np.maximum(peak[channels], 1e-30)
            factors[channels] = np.maximum(np.minimum(factors[channels], room), 1)
    return np.asarray(factors, np.float32)


def _noise(values: Array, weights: Array) -> float:
    """In a sum of products whose factors are rounded in steps that follow the largest."""
    return float(values.max() ** 2 * (weights @ weights) + weights.max() ** 2 * (values @ values))


def _rescale(graph: Graph, group: Group, factors: Array) -> None:
    for node in group.readers:
        x = node.operands[0]
        own = factors[group.channels[x]]
        _scale(node, kernel_of(node), 1 / own[_channels_of_kernel(node, group.axes[x])])
    for node in group.writers:
        for constant in (kernel_of(node), *node.operands[2:]):
            _scale(node, constant, factors[group.channels[node.result]])
    if group.writers:
        for x in group.axes:
            x.layer_outputs = []
        return
    ((x, axis),) = group.axes.items()
    b = Builder(graph, group.readers[0].layers)
    vector = b.constant(Weight.of(factors, name=f"{b.prefix}/input_scale"))
    scaled = b.times(x, b.along(vector, axis, x.rank))
    for node in group.readers:
        graph.set_operand(node, 0, scaled)


def _scale(node: Node, constant: Value, factors: Array) -> None:
    old = constant.weight
    new = Weight.of(old.read() * factors, name=old.name, origin=old.origin)
    set_constant(node, node.operands.index(constant), new)
