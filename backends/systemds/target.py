"""What plain DML takes, and the rewrites that get a graph there."""

from __future__ import annotations

from kcc.backends.common.fixed_sizes import refuse_open_inputs
from kcc.backends.common.matrices import write_matrix
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.systemds import elementwise, text
from kcc.backends.systemds.script import writes
from kcc.backends.systemds.translate import Translation
from kcc.backends.target import Program, Target
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    integers,
    movement,
    pooling,
    reductions,
)
from kcc.passes.decompose.conv3d import conv_3d_as_2d
from kcc.passes.decompose.recurrent import recurrent_as_loop


class SystemDS(Target):
    channels_first = True
    supports_state = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.rewrites = (
            recurrent_as_loop,
            activations.expand_activation,
            activations.prelu_as_relus,
            arithmetic.batchnorm_as_affine,
            integers.wrap_by_casting,
            convolution.spatial_1d_as_2d,
            convolution.transposed_as_conv,
            conv_3d_as_2d,
            convolution.spread_dilation,
            pooling.pool_3d_as_2d,
            movement.resize_as_gather,
            reductions.expand_normalize,
            reductions.expand_attention,
        )

    def prepare(self, graph: Graph) -> None:
        refuse_open_inputs(graph, self.name)

    def why_illegal(self, node: Node) -> str | None:
        op = node.op
        if not writes.covers(op):
            return f"DML has no {type(op).__name__}"
        if not all(text.is_expressible(dim) for x in node.results for dim in x.shape):
            return "it changes the number of samples"
        if integers.may_wrap(node):
            return "DML has no arithmetic that wraps round at 256"
        if isinstance(op, ops.SpatialOp) and node.result.rank != 4:
            return "DML convolves and pools in two dimensions only"
        if isinstance(op, ops.Conv | ops.ConvTranspose) and max(op.dilations) > 1:
            return "DML has no dilated convolution"
        if isinstance(op, ops.Unary) and op.fn != "clip" and op.fn not in elementwise.FORMULAS:
            return f"DML has no {op.fn}"
        return None

    def emit(self, graph: Graph) -> Program:
        translation = Translation(graph)

        def write(destination: Destination) -> None:
            destination.write_text("predict.dml", translation.text())
            for name, weight in translation.weights.items():
                write_matrix(destination, f"weights/{name}.mtx", weight.read())

        inputs, outputs = translation.inputs, translation.outputs
        return Program(inputs, outputs, write, translation.layers, costs=translation.costs)
