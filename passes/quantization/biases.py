"""Bias correction: rounding moves each channel's mean, and the bias moves it back."""

from __future__ import annotations

from collections import Counter

import numpy as np

from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import Array
from kcc.passes.decompose.activations import Activated
from kcc.passes.quantization.session import Session
from kcc.passes.quantization.weights import set_bias


def correct(graph: Graph, session: Session) -> None:
    """One run corrects every layer: each passes on its result as corrected by the rows so far."""
    assert session.unrounded is not None
    axes = {
        node.name: node.op.channel_axis(node.result.rank)
        for node in graph.nodes()
        if node in session.int8_nodes and isinstance(node.op, Activated)
    }
    errors = {name: np.zeros(graph[name].operands[2].weight.shape) for name in axes}
    counts: Counter[str] = Counter()

    def sums(name: str, y: Array) -> Array:
        others = tuple(axis for axis in range(y.ndim) if axis != axes[name])
        return np.asarray(y.sum(others, np.float64))

    def observe_float(value: Value, y: Array) -> None:
        if (name := value.node.name) in axes:
            errors[name] += sums(name, y)
            counts[name] += y.size // len(errors[name])

    def observe_int8(value: Value, y: Array) -> None:
        if (name := value.node.name) in axes:
            errors[name] -= sums(name, y)
            np.moveaxis(y, axes[name], -1)[...] += (errors[name] / counts[name]).astype(y.dtype)

    for batch in session.rows.for_fitting("correcting biases") if axes else ():
        session.run(session.unrounded, batch, observe_float)
        session.run(graph, batch, observe_int8)
    for name, error in errors.items():
        set_bias(graph[name], graph[name].operands[2].weight.read() + error / counts[name])
