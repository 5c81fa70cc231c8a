"""What the passes of one quantisation share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kcc.compiler import ops
from kcc.compiler.errors import InputError, NoDataError, UsageError, cause_of
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.interpreter import Observer, evaluate
from kcc.compiler.ir.printer import graphs_in_order, weights_in_order
from kcc.compiler.ir.types import Array
from kcc.passes.analysis.int8 import has_int8_form
from kcc.passes.quantization.options import Quantization
from kcc.passes.quantization.ranges import Span
from kcc.passes.quantization.report import Report
from kcc.passes.quantization.rows import Rows
from kcc.passes.remarks import kind_of
from kcc.passes.target_info import TargetInfo


class Session:
    """Takes the graph before any pass."""

    def __init__(
        self,
        graph: Graph,
        options: Quantization,
        target: TargetInfo | None,
        progress: Callable[[str], None],
    ) -> None:
        if any(map(_is_quantized, (n for each in graphs_in_order(graph) for n in each.nodes()))):
            raise UsageError(f"{graph.info.source} is quantised already; leave out --quantize")
        layers = [*graph.info.layers, *(layer for node in graph.nodes() for layer in node.layers)]
        if options.keep_float and not any(map(options.spares_layer, layers)):
            raise UsageError(
                f"--keep-float {options.keep_float!r} matches no layer of {graph.info.source}; "
                f"their names are like {layers[-1]!r}"
            )
        self.options, self.target, self._progress = options, target, progress
        self._rows: Rows | None = None
        self.recurrent_layers: set[str] = set()
        """Noted before `legalize`, which may spell them with ops that would look fit for int8."""
        self.original: Graph | None = None
        """The graph before the first pass that changed its results."""
        self.unrounded: Graph | None = None
        """The graph before anything was rounded. Its nodes' names are the quantised graph's."""
        self.int8_nodes: set[Node] = set()
        self.spans: list[Span] = []
        self.report = Report(options.mode)

    def open_rows(self, graph: Graph) -> None:
        assert self.options.data is not None
        self._rows = Rows(graph, self.options.data, self._progress)

    @property
    def rows(self) -> Rows:
        assert self._rows is not None
        return self._rows

    def run(
        self, graph: Graph, inputs: Sequence[Array], observe: Observer | None = None
    ) -> list[Array]:
        """Like `evaluate`, but `observe` sees the inputs too."""
        try:
            for port, x in zip(graph.inputs, inputs, strict=True):
                if observe:
                    observe(port.value, x.astype(port.value.type.dtype).transpose(port.perm))
            return evaluate(graph, inputs, observe=observe)
        except (InputError, ValueError) as error:  # an id outside its table, or clashing sizes
            if cause_of(error, NoDataError):
                raise
            problem = f"cannot run {graph.info.source} on {self.rows.name}: {error}"
            raise InputError(problem) from error

    def keep_original(self, graph: Graph) -> None:
        if self.original is None:
            self.original = graph.copy()
            for weight in weights_in_order(graph) if self._rows else ():
                weight.cached()  # every batch will read it

    def keep_unrounded(self, graph: Graph) -> None:
        self.keep_original(graph)
        if self.unrounded is None:
            self.unrounded = graph.copy()

    def note_float(self, node: Node, reason: str) -> None:
        """Says in the report that a node stays float."""
        self.report.in_float.setdefault((node.layer, kind_of(node.op).lower()), reason)


def _is_quantized(node: Node) -> bool:
    if isinstance(node.op, ops.Load):
        return any(map(has_int8_form, node.op.weights))
    return isinstance(node.op, ops.FakeQuantize | ops.Dequantize)
