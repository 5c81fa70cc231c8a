"""Rounds kernels and tables to int8."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, DType
from kcc.compiler.ir.weights import Origin, Weight
from kcc.compiler.ops.quantization import HIGHEST
from kcc.passes.analysis.int8 import int8_bias
from kcc.passes.decompose.activations import Activated
from kcc.passes.quantization.ranges import SMALLEST_SCALE
from kcc.passes.quantization.selection import KEPT, data_operands, is_embedding
from kcc.passes.quantization.session import Session

# A smaller kernel saves few bytes, and is often the first, whose error every layer inherits.
_SMALLEST_KERNEL = 1024
# A bias this many steps from 0 leaves room in an int32 for the sum that it joins.
_BIAS_STEPS = 1 << 29
# A kernel's sums are never rescaled to its result's grid by a smaller factor than this.
_FINEST_RESCALING = 2.0**-20


def symmetric_scale(data: Array, per_channel: bool = False) -> Array:
    """The scale that takes the largest magnitude to 127: of all, or for each last index."""
    axes = tuple(range(data.ndim - 1 if per_channel else data.ndim))
    largest = np.maximum(data.max(axes, keepdims=True), -data.min(axes, keepdims=True))
    return np.asarray(np.maximum(largest / HIGHEST, SMALLEST_SCALE), np.float32)


def quantize(graph: Graph, session: Session) -> None:
    session.keep_unrounded(graph)
    _quantize(graph, session, None)


def _quantize(graph: Graph, session: Session, loop: Node | None) -> None:
    uses: dict[tuple[Value, bool], list[tuple[Node, int]]] = defaultdict(list)
    for node in graph.nodes():
        if isinstance(node.op, ops.Loop) and not session.options.spares(node):
            body = node.op.body.copy()
            _quantize(body, session, loop or node)
            node.op = replace(node.op, body=body)
        per_channel = not is_embedding(node)
        if node in session.int8_nodes:
            per_channel = isinstance(node.op, Activated)
            operands = node.operands[:2] if per_channel else data_operands(node)
            positions = [i for i, x in enumerate(operands) if x.is_constant]
        else:
            positions = _kernels_to_shrink(node, session, loop or node)
        for position in positions:
            uses[node.operands[position], per_channel].append((node, position))
    for (constant, per_channel), readers in uses.items():
        kernels = [n for n, _ in readers if per_channel and n in session.int8_nodes]
        rounded = _dequantize(graph, constant, per_channel, kernels)
        for node, position in readers:
            graph.set_operand(node, position, rounded)
        for node in kernels:
            set_bias(node, node.operands[2].weight.read())
    graph.remove_dead(graph.nodes())


def _kernels_to_shrink(node: Node, session: Session, owner: Node) -> list[int]:
    """The operands of a float node that are worth storing as int8."""
    if isinstance(node.op, ops.Recurrent):
        candidates = [1, 2]
    elif isinstance(node.op, Activated | ops.MatMul):
        candidates = [1]
    else:
        candidates = [0] if is_embedding(node) else []
    positions = []
    for position in candidates:
        x = node.operands[position]
        if not x.is_constant or x.weight.origin is Origin.SYNTHETIC:
            continue
        if session.options.spares(node):
            session.note_float(owner, KEPT)
        elif x.weight.size < _SMALLEST_KERNEL:
            session.note_float(owner, f"a kernel of under {_SMALLEST_KERNEL:,} numbers")
        elif x.weight.precision_sensitive:
            session.note_float(owner, "the scales of raw inputs were folded into its kernel")
        else:
            positions.append(position)
    return positions


def _dequantize(graph: Graph, constant: Value, per_channel: bool, kernels: list[Node]) -> Value:
    """Nothing is read until the file is written, so memory follows the largest kernel."""
    weight, name = constant.weight, constant.weight.name or constant.name
    floor = np.max(list(map(_least_scale, kernels)), axis=0, initial=0)

    @functools.cache
    def scale() -> Array:
        found = symmetric_scale(weight.read(), per_channel)
        if not np.isfinite(found).all():
            raise graph.info.unsupported(
                f"weight {name!r} is NaN or infinite, which int8 cannot hold; "
                "spare its layer with --keep-float"
            )
        return np.asarray(np.maximum(found, floor), np.float32)

    def integers() -> Array:
        steps = np.asarray(weight.read() / scale())
        return np.rint(steps, out=steps).astype(np.int8)

    sizes = [n if per_channel and i == constant.rank else 1 for i, n in enumerate(weight.shape, 1)]
    return Builder(graph, constant.node.layers).add(
        ops.Dequantize(),
        Weight(weight.shape, integers, dtype=DType.INT8, name=f"{name}/int8"),
        Weight(sizes, scale, name=f"{name}/scale"),
        name=f"{name}/real",
    )


def _grids(node: Node) -> tuple[ops.FakeQuantize, ops.FakeQuantize]:
    before, after = node.operands[0].op, node.graph.users(node.result)[0].op
    assert isinstance(before, ops.FakeQuantize) and isinstance(after, ops.FakeQuantize)
    return before, after


def _least_scale(node: Node) -> Array:
    """For a dead channel, whose bias must still fit in an int32, before and after correction."""
    before, after = _grids(node)
    bias = np.abs(node.operands[2].weight.read())
    return np.asarray(
        np.maximum(bias / _BIAS_STEPS, after.scale * _FINEST_RESCALING) / before.scale
    )


def set_bias(node: Node, bias: Array) -> None:
    """Gives an int8 node this bias, as nearly as its int32 sums can hold it."""
    _, kernel, old = node.operands
    kernel_scales = kernel.node.operands[1].weight.read().ravel()
    integers, scales = int8_bias(bias, _grids(node)[0].scale, kernel_scales)
    name = old.weight.name or f"{node.name}/bias"
    set_constant(node, 2, Weight.of(integers * scales, np.float32, name))


def set_constant(node: Node, position: int, weight: Weight) -> None:
    """The new Load takes the old one's name, if nothing else reads that."""
    graph, old = node.graph, node.operands[position].node
    graph.set_operand(node, position, new := Builder(graph, old.layers).constant(weight))
    if graph.remove_dead([old]):
        graph.rename(new.node, old.name)
