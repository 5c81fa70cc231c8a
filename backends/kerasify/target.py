"""The two Kerasify targets, which differ only in their dialect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kcc.backends.common.dispatch import cannot_express
from kcc.backends.kerasify import legality
from kcc.backends.kerasify.assembly import Assembly, assemble, costs
from kcc.backends.kerasify.emulation.decisions import may_meet_huge_loser, rewrite_decisions
from kcc.backends.kerasify.format import GRAPH, Dialect, Layer
from kcc.backends.kerasify.planner import MisplacedError
from kcc.backends.kerasify.rewrites.order import REWRITES
from kcc.backends.kerasify.writer import write_model
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.target import Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array
from kcc.passes.manager import Context
from kcc.passes.transforms import fold_scale
from kcc.passes.transforms.fold_constants import is_large_grid
from kcc.passes.transforms.legalize import legalize

_KEEPS_ELEMENTS = ops.Reshape | ops.Flatten | ops.Transpose | ops.TrainingOnly


class Kerasify(Target):
    absorbing = (fold_scale.fold_into_linear, fold_scale.fold_into_conv)
    for_more_ports = "--target kerasify-graph takes several."

    def __init__(self, settings: Settings, dialect: Dialect) -> None:
        super().__init__(settings)
        self.dialect = dialect
        self._obstacles: dict[Node, str] = {}
        """The nodes that are illegal for what stands before or beside them."""
        self._exact_layers: set[str] = set()
        """Those whose maxima must keep their digits beside a huge value."""
        self.rewrites = REWRITES[dialect]

    def why_illegal(self, node: Node) -> str | None:
        if is_large_grid(node):
            return "it needs a constant that is too large to store"
        if isinstance(node.op, ops.Softmax) and _is_final(node.result):
            return "it has no softmax; --drop-softmax writes the logits instead"
        return self._obstacles.get(node) or legality.why_illegal(node, self.dialect)

    def why_not_ports(self, graph: Graph) -> str | None:
        if self.dialect is GRAPH or (len(graph.inputs), len(graph.outputs)) == (1, 1):
            return None
        return (
            f"the {self.name} target takes one input and one output, not {len(graph.inputs)} "
            f"and {len(graph.outputs)}"
        )

    @property
    def prepare_changes_results(self) -> bool:
        return bool(self.settings.options.drop_softmax)

    def prepare(self, graph: Graph) -> None:
        if self.settings.options.drop_softmax:
            graph.outputs = [replace(p, value=_logits(graph, p.value)) for p in graph.outputs]
            graph.remove_dead(graph.nodes())
        self._exact_layers = {node.origin for node in graph.nodes() if may_meet_huge_loser(node)}
        self._obstacles = rewrite_decisions(graph)

    def emit(self, graph: Graph) -> Program:
        model, inputs, outputs = self._assemble(graph)
        if any("softplus" in (layer.activation.fn, layer.gate.fn) for layer in model.layers):
            graph.warn("Kerasify's softplus is infinite for arguments above 88")

        def write(destination: Destination) -> None:
            with destination.open() as file:
                write_model(file, model)

        layers = list(map(_describe, model.layers))
        return Program(inputs, outputs, write, layers, costs=list(costs(model.layers)))

    def _assemble(self, graph: Graph) -> Assembly:
        """Only a plan shows that an LSTM, say, is out of place, and must be spelt out."""
        while True:
            try:
                return assemble(graph, self.dialect, self._exact_layers)
            except MisplacedError as error:
                self._obstacles |= error.obstacles
                legalize.run(graph, Context(self))
            except UnsupportedError as error:
                raise cannot_express(graph, self.name, error.refusals) from None

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        from kcc.backends.kerasify.simulator import run_file

        results = run_file(path, inputs, self.dialect)
        return [results[port.name] for port in program.outputs]


def _is_final(x: Value) -> bool:
    """Whether nothing but changes of shape lies between it and the outputs."""
    users = x.node.graph.users(x)
    return all(isinstance(user.op, _KEEPS_ELEMENTS) and _is_final(user.result) for user in users)


def _logits(graph: Graph, output: Value) -> Value:
    """The output without its softmax, if nothing but changes of shape comes after that."""
    after: list[Node] = []
    x = output
    while isinstance(x.op, _KEEPS_ELEMENTS):
        after.append(x.node)
        x = x.node.operands[0]
    if not isinstance(x.op, ops.Softmax):
        return output
    x = x.node.operands[0]
    for node in reversed(after):
        x = Builder(graph, node.layers).add(node.op, x, *node.operands[1:])
    return x


def _describe(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "type": layer.type,
        "inputs": list(layer.inputs),
        "activation": layer.activation.fn,
        "tensors": [{"name": w.name, "shape": list(w.shape)} for w in layer.weights],
    }
