"""The SystemDS target: a script in plain DML, and its weights."""

from functools import partial

from kcc.backends.common.fixed_sizes import require_fixed_sizes
from kcc.backends.systemds import writer
from kcc.backends.systemds.emitter import DmlEmitter
from kcc.backends.systemds.ops import TABLE
from kcc.backends.target import Program, Target
from kcc.compiler.ir.graph import Graph


class SystemDS(Target):
    table = TABLE
    channels_first = True
    supports_state = True
    early_passes = (require_fixed_sizes,)

    def emit(self, graph: Graph) -> Program:
        e = DmlEmitter(graph, self).run()
        write, costs = partial(writer.write, e), list(writer.costs(e))
        return Program(e.input_ports, e.output_ports, write, e.listing(e.layers), costs=costs)
