"""Measures the quantised graph against the float one, and finds where the error comes from."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array
from kcc.passes.quantization.report import OutputError
from kcc.passes.quantization.session import Session

_POOR_DB, _EXACT_DB = 12, 150.0
_SUSPECTS = 16
# Each suspect costs a run of the model, so a large one is tried on fewer rows.
_ELEMENTS_PER_SUSPECT, _FEWEST_ROWS = 20_000_000, 4


@dataclass
class _Noise:
    signal: float = 0.0
    noise: float = 0.0
    largest: float = 0.0

    def add(self, exact: Array, rounded: Array) -> None:
        finite = np.isfinite(exact)
        wanted = exact[finite].astype(np.float64)
        error = np.abs(np.nan_to_num(rounded[finite]) - wanted)
        self.signal += float(wanted @ wanted)
        self.noise += float(error @ error)
        self.largest = max(self.largest, float(error.max(initial=0)))

    @property
    def ratio(self) -> float:
        return self.noise / self.signal if self.signal else float(self.noise > 0)


def _decibels(ratio: float) -> float:
    return round(min(-10 * math.log10(ratio), _EXACT_DB), 1) if ratio else _EXACT_DB


def measure(graph: Graph, session: Session) -> None:
    if session.original is None:
        return
    rows, report = session.rows, session.report
    report.rows, report.held_back = rows.count, rows.held
    noises = [_Noise() for _ in graph.outputs]
    same_class = np.zeros((len(noises), 2))
    for batch in rows.for_testing("measuring the error"):
        pairs = zip(session.run(session.original, batch), session.run(graph, batch), strict=True)
        for index, (exact, rounded) in enumerate(pairs):
            noises[index].add(exact, rounded)
            same = np.atleast_1d(exact).argmax(-1) == np.atleast_1d(rounded).argmax(-1)
            same_class[index] += same.sum(), same.size
    for port, noise, counts in zip(session.original.outputs, noises, same_class, strict=True):
        share = float(counts[0] / counts[1]) if isinstance(port.value.op, ops.Softmax) else None
        report.outputs.append(OutputError(port.name, _decibels(noise.ratio), noise.largest, share))
    report.costliest_layers = _costliest_layers(graph, session)
    worst = min(report.outputs, key=lambda output: output.sqnr_db)
    if worst.sqnr_db < _POOR_DB:
        ways = [f"give {report.spare_flag()}"] if report.costliest_layers else []
        ways += ["leave out --int8-ports"] * session.options.int8_ports
        ways += ["use --quantize weights"] * session.options.activations
        graph.warn(
            f"quantisation spoils output {worst.name!r}: its error is only {worst.sqnr_db:.1f} dB "
            f"below it; {', or '.join(ways or ['leave out --quantize'])}"
        )


@dataclass(frozen=True)
class _Rounded(Op):
    """A node of the float graph, with the roundings that it has in the quantised one."""

    op: Op
    roundings: Sequence[Callable[[Array], Array]]
    grid: ops.FakeQuantize | None

    def evaluate(self, *operands: Any, **unused: Any) -> Array | tuple[Array, ...]:
        y = self.op.evaluate(*(f(x) for f, x in zip(self.roundings, operands, strict=True)))
        return self.grid.evaluate(np.asarray(y)) if self.grid else y


@dataclass(frozen=True)
class _Probe(Op):
    """Computes in float, and notes how far the rounded op would be from that."""

    op: Op
    rounded: _Rounded
    noise: _Noise = field(default_factory=_Noise)

    def evaluate(self, *operands: Any, **unused: Any) -> Array | tuple[Array, ...]:
        results = self.op.evaluate(*operands), self.rounded.evaluate(*operands)
        exact, rounded = (y[0] if isinstance(y, tuple) else y for y in results)
        if grid := self.rounded.grid:  # it may stand in for a ReLU
            exact = exact.clip(grid.low, grid.high)
        self.noise.add(exact, rounded)
        return results[0]


def _rounding(x: Value) -> Callable[[Array], Array]:
    if isinstance(x.op, ops.Dequantize):
        kernel = x.op.evaluate(*(part.weight.read() for part in x.node.operands))
        return lambda _: kernel
    return x.op.evaluate if isinstance(x.op, ops.FakeQuantize) else np.asarray


def _rounded(node: Node, session: Session) -> _Rounded | None:
    if node in session.int8_nodes:
        grid = node.graph.users(node.result)[0].op
        assert isinstance(grid, ops.FakeQuantize)
        is_exact = isinstance(node.op, ops.DataMovement) and node.operands[0].op == grid
        return None if is_exact else _Rounded(node.op, list(map(_rounding, node.operands)), grid)
    kernels = [isinstance(x.op, ops.Dequantize) for x in node.operands]
    if any(kernels) or isinstance(node.op, ops.Loop):
        each = zip(node.operands, kernels, strict=True)
        return _Rounded(node.op, [_rounding(x) if own else np.asarray for x, own in each], None)
    return None


def _costliest_layers(graph: Graph, session: Session) -> dict[str, float]:
    """Quantises one layer at a time, for those whose own results are noisiest."""
    assert session.unrounded is not None
    reference = _up_to_logits(session.unrounded)
    layers: dict[str, dict[str, _Rounded]] = defaultdict(dict)
    for node in graph.nodes():
        is_kept = reference.has_name(node.name) and type(reference[node.name].op) is type(node.op)
        if is_kept and (rounded := _rounded(node, session)):
            layers[node.layer][node.name] = rounded
    probes = {
        name: _Probe(reference[name].op, op) for own in layers.values() for name, op in own.items()
    }
    limit = max(_ELEMENTS_PER_SUSPECT // session.rows.elements, _FEWEST_ROWS)
    if len(layers) > _SUSPECTS:
        probed = _with_ops(reference, dict(probes))
        for batch in session.rows.for_testing("measuring each layer", limit):
            session.run(probed, batch)
    suspects = sorted(layers, key=lambda layer: -sum(probes[n].noise.ratio for n in layers[layer]))
    trials = {layer: _with_ops(reference, dict(layers[layer])) for layer in suspects[:_SUSPECTS]}
    noises = {layer: [_Noise() for _ in graph.outputs] for layer in trials}
    for batch in session.rows.for_testing("finding the costliest layers", limit):
        expected = session.run(reference, batch)
        for layer, trial in trials.items():
            for noise, *pair in zip(
                noises[layer], expected, session.run(trial, batch), strict=True
            ):
                noise.add(*pair)
    ratios = {layer: max(noise.ratio for noise in own) for layer, own in noises.items()}
    return {k: _decibels(ratios[k]) for k in sorted(ratios, key=lambda k: -ratios[k]) if ratios[k]}


def _up_to_logits(graph: Graph) -> Graph:
    """A confident softmax hides nearly all error, so on a few rows it could not rank the layers."""
    ends = [port.value.node for port in graph.outputs if not graph.users(port.value)]
    replacements: dict[str, Op] = {}
    for node in ends:
        if isinstance(node.op, ops.Softmax):
            replacements[node.name] = _Logits(node.op.axis)
        elif node.op == ops.Unary("sigmoid"):
            replacements[node.name] = _Logits(None)
    return _with_ops(graph, replacements)


@dataclass(frozen=True)
class _Logits(Op):
    """Takes the place of a sigmoid, or of a softmax along `axis`, which ignores their mean."""

    axis: int | None

    def evaluate(self, *operands: Any, **unused: Any) -> Array:
        (x,) = operands
        return np.asarray(x if self.axis is None else x - x.mean(self.axis, keepdims=True))


def _with_ops(graph: Graph, replacements: dict[str, Op]) -> Graph:
    copy = graph.copy()
    for name, op in replacements.items():
        copy[name].op = op
    return copy
