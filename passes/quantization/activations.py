"""Puts a FakeQuantize on every operand and result of the nodes that run in int8."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array, DType
from kcc.passes.analysis.int8 import fixed_grid
from kcc.passes.quantization.ranges import UNBOUNDED, Bounds, Histogram, Span, grid_over
from kcc.passes.quantization.selection import (
    BESIDE_FLOAT,
    KEPT,
    RECURRENT,
    Role,
    Selection,
    activations_of,
    clip_bounds,
    has_finite_constants,
    int8_ports,
    only_selects,
    target_lacks,
)
from kcc.passes.quantization.session import Session
from kcc.passes.quantization.weights import symmetric_scale

# Past these, the function is flat to within a small part of an int8 step.
_FLAT_BEYOND = {
    "sigmoid": (-10.0, 10.0),
    "tanh": (-5.0, 5.0),
    "hard_swish": (-3.0, math.inf),
    **dict.fromkeys(("gelu", "gelu_tanh"), (-5.0, math.inf)),
    **dict.fromkeys(("elu", "selu"), (-7.0, math.inf)),
    **dict.fromkeys(("swish", "mish", "softplus"), (-10.0, math.inf)),
}
# A constant that widens a range this much leaves its operand under four bits.
_DROWNS = 16


def calibrate(graph: Graph, session: Session) -> None:
    session.keep_unrounded(graph)
    seen: dict[Value, Histogram] = defaultdict(Histogram)
    candidates = Selection(graph, session, lambda node: None).roles
    watched = {x for node in candidates for x in (*activations_of(node), node.result)}
    watched.update(port.value for side in int8_ports(graph, session) for port in side)

    def observe(value: Value, array: Array) -> None:
        if value in watched:
            seen[value].add(array)

    def why_not(node: Node) -> str | None:
        operands = [seen[x].width for x in activations_of(node)]
        width = seen[node.result].width
        if not (math.isfinite(width + sum(operands)) and has_finite_constants(node)):
            return "its numbers are not all finite"
        is_offset = node.op in (ops.Binary("add"), ops.Binary("sub")) and len(operands) == 1
        if is_offset and width > _DROWNS * operands[0] > 0:
            return "it adds a constant, such as a mask, that would drown the data"
        return target_lacks(session, node)

    for batch in session.rows.for_fitting("calibrating"):
        session.run(graph, batch, observe)
    selection = Selection(graph, session, why_not)
    _note_floats(graph, session, selection.reasons)
    session.int8_nodes = set(selection.roles)
    _Placer(graph, session, selection.roles, seen).place()


def _note_floats(graph: Graph, session: Session, reasons: dict[Node, str]) -> None:
    """Leaves out mere moves, and what is float only because another op of its layer is."""
    explained = {node.layer for node, reason in reasons.items() if reason != BESIDE_FLOAT}
    for node, reason in reasons.items():
        is_minor = reason == BESIDE_FLOAT and node.layer in explained
        is_move = isinstance(node.op, ops.DataMovement)
        if not (is_minor or (is_move and reason in (BESIDE_FLOAT, KEPT, RECURRENT))):
            session.note_float(node, reason)
    chosen = int8_ports(graph, session)[0]
    for port in graph.inputs if session.options.int8_ports else ():
        if port.value.type.dtype is DType.FLOAT32 and port not in chosen:
            why = "it is a recurrent state" if port.state else "ids or a mask are made from it"
            graph.warn(f"input {port.name!r} stays float32 in spite of --int8-ports: {why}")


def clip_ranges(session: Session) -> None:
    for span in session.spans:
        if span.seen:
            limits = _intersection(span.limits, span.bounds)
            span.grid = grid_over(*span.seen.best_range(span.may_clip, limits), span.bounds)
            for node in span.nodes:
                node.op = span.grid


class _Placer:
    def __init__(
        self, graph: Graph, session: Session, roles: dict[Node, Role], seen: dict[Value, Histogram]
    ) -> None:
        self._graph, self._session, self._roles, self._seen = graph, session, roles, seen
        self._spans: dict[Value, Span] = {}

    def place(self) -> None:
        graph, roles, spans = self._graph, self._roles, self._spans
        ports = [
            port.value
            for side in int8_ports(graph, self._session)
            for port in side
            if port.value in self._seen and math.isfinite(self._seen[port.value].width)
        ]
        for x in [*ports, *(x for node in roles for x in activations_of(node))]:
            if x.node not in roles and x not in spans:
                self._measure(x)
        for node, role in roles.items():
            if node.result not in spans:
                self._choose(node, role)
            if role is Role.JOIN:
                self._share(node)
        for x, span in spans.items():
            self._round(x, span, for_all=x.node in roles or x in ports)
        for node, role in roles.items():
            if role is Role.CLIP:
                self._drop_clip(node)
        graph.remove_dead(graph.nodes())
        self._session.spans = list(dict.fromkeys(spans.values()))

    def _choose(self, node: Node, role: Role) -> None:
        x = node.operands[0]
        if role is Role.SAME:
            self._spans[node.result] = self._spans[x]
        elif role is Role.TABLE:
            scale = symmetric_scale(x.weight.read()).item()
            self._spans[node.result] = Span(ops.FakeQuantize(scale, 0))
        elif grid := fixed_grid(node):
            self._spans[node.result] = Span(grid)
        else:
            self._measure(node.result)

    def _measure(self, first: Value) -> None:
        """Rounding commutes with a ReLU or a max pool, so only what passes them needs a range."""
        graph, chain = self._graph, [first]
        while graph.has_one_use(chain[-1]) and self._selects(user := graph.users(chain[-1])[0]):
            chain[-1].layer_outputs = []  # it will be clipped
            chain.append(user.result)
        last, seen = chain[-1], self._seen[chain[-1]]
        clips = (clip_bounds(x.node) for x in chain if x.node in self._roles)
        bounds = _intersection(*filter(None, clips))
        readers = graph.users(last)
        lows, highs = zip(*(_limits(node, last, seen) for node in readers), (0, 0), strict=True)
        limits = UNBOUNDED if graph.is_output(last) else (min(lows), max(highs))
        grid = grid_over(*_intersection((seen.low, seen.high), limits), bounds)
        # An outlier among inputs, logits or results is the very thing that the user wants.
        is_inner = first.node in self._roles and not graph.is_output(last)
        may_clip = is_inner and all(self._roles.get(n) not in (None, Role.FIXED) for n in readers)
        self._spans |= dict.fromkeys(chain, Span(grid, seen, bounds, may_clip, limits))

    def _selects(self, node: Node) -> bool:
        return node in self._roles and only_selects(node)

    def _share(self, join: Node) -> None:
        """An operand that serves nothing else takes the result's grid, and is rounded only once."""
        joined = self._spans[join.result]
        for x in join.operands:
            own = self._spans.get(x)
            is_free = self._roles.get(x.node) in (Role.KERNEL, Role.FREE, Role.CLIP)
            if not (own and is_free and self._graph.has_one_use(x)):
                continue
            bounds = _intersection(own.bounds, joined.bounds)
            if bounds[0] <= joined.grid.low and joined.grid.high <= bounds[1]:
                joined.bounds = bounds
                while self._spans.get(x) is own:
                    self._spans[x], x = joined, x.node.operands[0]

    def _round(self, x: Value, span: Span, for_all: bool) -> None:
        graph = self._graph
        uses = [use for use in graph.uses(x) if for_all or use[0] in self._roles]
        node = graph.add(span.grid, [x], f"{x.name}/q", x.node.layers)
        span.nodes.append(node)
        for user, position in uses:
            graph.set_operand(user, position, node.result)
        if for_all:
            graph.outputs = [
                replace(port, value=node.result) if port.value is x else port
                for port in graph.outputs
            ]
            node.result.layer_outputs, x.layer_outputs = x.layer_outputs, []

    def _drop_clip(self, clip: Node) -> None:
        graph, x = self._graph, clip.operands[0]
        (after,) = graph.users(clip.result)
        if x.node in self._spans[clip.result].nodes:
            x.node.layers = tuple(dict.fromkeys(x.node.layers + clip.layers))
            graph.replace(after.result, x)
        else:
            graph.replace(clip.result, x)


def _limits(reader: Node, x: Value, seen: Histogram) -> Bounds:
    """Beyond these, one value of `x` is as good as another to this reader."""
    if isinstance(reader.op, ops.Softmax) and not reader.op.log:
        return seen.low, math.inf
    if isinstance(reader.op, ops.Unary):
        return _FLAT_BEYOND.get(reader.op.fn, UNBOUNDED)
    is_gated = any(v.op == ops.Unary("sigmoid") and x in v.node.operands for v in reader.operands)
    return _FLAT_BEYOND["swish"] if is_gated and reader.op == ops.Binary("mul") else UNBOUNDED


def _intersection(*bounds: Bounds) -> Bounds:
    lows, highs = zip(UNBOUNDED, *bounds, strict=True)
    return max(lows), min(highs)
