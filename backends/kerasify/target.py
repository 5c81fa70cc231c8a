"""The two Kerasify targets, which differ only in their dialect."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kcc.backends.kerasify import emulation
from kcc.backends.kerasify.emitter import KerasifyEmitter, MisplacedError
from kcc.backends.kerasify.format import GRAPH, Dialect
from kcc.backends.kerasify.ops import TABLES
from kcc.backends.kerasify.planning import plan
from kcc.backends.kerasify.rewrites.arithmetic import neg_as_scale, rewrite_decays
from kcc.backends.kerasify.rewrites.extrema import may_meet_huge_loser
from kcc.backends.kerasify.rewrites.softmax import drop_softmax
from kcc.backends.settings import Settings
from kcc.backends.target import Program, Target
from kcc.compiler.ir.graph import Graph, operands_first
from kcc.compiler.ir.types import Array
from kcc.passes.decompose.arithmetic import batchnorm_as_affine
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms import fold_scale
from kcc.passes.transforms.legalize import cannot_express, legalize_graph
from kcc.passes.transforms.toposort import canonical_order


class Kerasify(Target):
    for_more_ports = "--target kerasify-graph takes several."

    # After a wide layer, a scale fits only if it folds into that layer. A look ahead cannot see
    # that it will, since the node to be replaced still reads the layer too.
    rewrites = (batchnorm_as_affine, neg_as_scale)

    folds = (fold_scale.fold_into_linear, fold_scale.fold_into_conv)

    def __init__(self, settings: Settings, dialect: Dialect) -> None:
        super().__init__(settings)
        self.dialect, self.table = dialect, TABLES[dialect]
        comparisons = Pass("emulate-comparisons", self._emulate_comparisons, needs_target=True)
        self.early_passes = [
            *[drop_softmax] * settings.options.drop_softmax,
            rewrite_decays,
            comparisons,
        ]
        self.late_passes = [Pass("plan-layers", self._plan_layers, needs_target=True)]
        self._exact_layers: set[str] = set()
        """The Keras layers that take a min or max of the input, as seen before any rewrite."""
        self._planned: tuple[object, Program] | None = None
        """What `plan-layers` made, and the structure of the graph that it was made for."""
        self._planned_order: list[str] = []
        """The names of its nodes. Their order decides where each value is carried."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_planned": None}  # it holds closures, and `emit` can plan again

    def why_not_ports(self, graph: Graph) -> str | None:
        if self.dialect is GRAPH or (len(graph.inputs), len(graph.outputs)) == (1, 1):
            return None
        return (
            f"the {self.name} target takes one input and one output, not {len(graph.inputs)} "
            f"and {len(graph.outputs)}"
        )

    def _emulate_comparisons(self, graph: Graph, context: Context) -> None:
        """Rewrites comparisons, logic and integer arithmetic as relus."""
        self._exact_layers = {node.origin for node in graph.nodes() if may_meet_huge_loser(node)}
        emulation.rewrite_comparisons(graph, context)

    def _plan_layers(self, graph: Graph, context: Context) -> None:
        """Plans the file, and rewrites each node whose layer cannot stand where the node does."""
        graph.reorder(canonical_order(graph))
        while True:
            try:
                self._planned = _structure(graph), self._plan(graph)
                self._planned_order = [node.name for node in graph.nodes()]
                return
            except MisplacedError as error:
                legalize_graph(graph, context, error.reasons)

    def _plan(self, graph: Graph) -> Program:
        return plan(KerasifyEmitter(graph, self, self.dialect, self._exact_layers))

    def emit(self, graph: Graph) -> Program:
        if self._planned and self._planned[0] == _structure(graph):
            return self._planned[1]
        # The artifact has been copied, or a plugin has replaced one of the last passes.
        places = {name: place for place, name in enumerate(self._planned_order)}
        graph.reorder(operands_first(sorted(graph.nodes(), key=lambda n: places.get(n.name, -1))))
        try:
            return self._plan(graph)
        except MisplacedError as error:
            refusals = [node.refusal(reason) for node, reason in error.reasons.items()]
            raise cannot_express(graph, self.name, refusals) from None

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        from kcc.backends.kerasify.simulator import run_file

        results = run_file(path, inputs, self.dialect)
        return [results[port.name] for port in program.outputs]


def _structure(graph: Graph) -> object:
    """All that a plan depends on."""
    return {node: (node.op, node.operands) for node in graph.nodes()}, *graph.inputs, *graph.outputs
