"""What BigDL takes, and the rewrites that get a graph there."""

from __future__ import annotations

from typing import Any

from kcc.backends.bigdl import elementwise, spatial, training
from kcc.backends.bigdl.encode import Encoder
from kcc.backends.bigdl.modules import Module
from kcc.backends.bigdl.net import NEEDS_SIZES, writes
from kcc.backends.bigdl.translate import translate
from kcc.backends.common.protobuf import byte_size, write_chunks
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import known, static
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    integers,
    movement,
    pooling,
    reductions,
    regularizers,
    series,
    shifted_conv,
)
from kcc.passes.decompose.recurrent import recurrent_as_loop

MAX_INLINE_BYTES = 2_000_000_000
"""BigDL reads the model file into one Java array, and protobuf stops at 2 GiB."""

WEIGHT_FILE_SUFFIX = ".weights"


class BigDL(Target):
    channels_first = True
    supports_training = True
    supports_state = True
    layer_bytes = 250

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.rewrites = (
            recurrent_as_loop,
            training.tied_linear_as_matmul,
            regularizers.shared_dropout_as_mask,
            regularizers.gaussian_dropout_as_mask,
            regularizers.penalty_over_whole_batch,
            regularizers.batchnorm_apart_from_scale,
            activations.expand_activation,
            activations.prelu_as_relus,
            arithmetic.affine_as_arithmetic,
            arithmetic.pow_as_power,
            integers.wrap_by_casting,
            series.pow_as_exp,
            series.trigonometry_as_series,
            convolution.spatial_1d_as_2d,
            convolution.transposed_as_conv,
            convolution.pad_before_conv,
            convolution.spread_dilation,
            shifted_conv.dilation_as_taps,
            convolution.split_groups,
            pooling.mean_counting_pads,
            pooling.pad_before_pool,
            movement.resize_as_gather,
            movement.pad_as_gather,
            movement.one_hot_as_relu,
            reductions.expand_normalize,
            reductions.expand_attention,
            reductions.cumsum_as_matrix,
            reductions.expand_arg_reduce,
            reductions.top_k_in_rounds,
            reductions.expand_top_k,
            reductions.reduce_axis_by_axis,
            reductions.reduce_as_slices,
        )

    def prepare(self, graph: Graph) -> None:
        if self.settings.train:
            training.tie_shared_weights(graph)

    def why_illegal(self, node: Node) -> str | None:
        op = node.op
        if self.settings.train and (reason := training.why_untrainable(node)):
            return reason
        if isinstance(op, ops.Input | ops.Load):
            return None
        if not writes.covers(op):
            sizes_are_open = any(known(x.shape[1:]) is None for x in node.operands)
            return NEEDS_SIZES if sizes_are_open else f"BigDL has no {type(op).__name__} module"
        if node.result.rank == 0:
            return "BigDL has no tensors of rank 0"
        if integers.may_wrap(node):
            return "BigDL has no arithmetic that wraps round at 256"
        match op:
            case ops.SpatialOp():
                return _why_not_spatial(op, *node.operands)
            case ops.Unary(fn=fn) if fn not in elementwise.UNARY:
                return f"BigDL has no {fn}"
            case ops.Binary(fn="pow"):
                return "BigDL's powers have a constant exponent"
            case ops.Linear() if not all(x.is_constant for x in node.operands[1:]):
                return "BigDL's Linear owns its weights"
            case ops.Pad(mode=mode) if mode != "constant":
                return f"BigDL has no {mode} padding, unless --input-shape gives the sizes"
        return None

    def emit(self, graph: Graph) -> Program:
        root = translate(graph, self.settings.train)
        chunks = Encoder(inline=True).model(root)
        separate = self.settings.options.separate_weights
        if not separate and byte_size(chunks) > MAX_INLINE_BYTES:
            separate = True
            graph.warn(
                "the model is too large for one file, so its weights are in "
                f"OUTPUT{WEIGHT_FILE_SUFFIX}: give that to Model.loadModel as well"
            )

        def write(destination: Destination) -> None:
            encoder = Encoder(inline=False)
            with destination.open() as file:
                write_chunks(file, encoder.model(root) if separate else chunks)
            if separate:
                with destination.open(destination.name + WEIGHT_FILE_SUFFIX) as file:
                    encoder.write_weights(file)

        inputs, outputs = (
            [
                PortInfo.of(port, node.name, dtype="float32")
                for port, node in zip(*side, strict=True)
            ]
            for side in ((graph.inputs, root.inputs), (graph.outputs, root.outputs))
        )
        layers = [_describe(module) for module in root.walk() if module is not root]
        return Program(inputs, outputs, write, layers, {"separate_weights": separate})


def _why_not_spatial(op: ops.SpatialOp, x: Value, *weights: Value) -> str | None:
    if x.rank == 3:
        return "BigDL's 1-D modules cannot pad"
    match op:
        case ops.Conv():
            window = static(weights[0].shape[:-2])
            if spatial.conv_pads(op, x, window) is None:
                return "BigDL cannot pad a convolution this way"
            if max(op.dilations) > 1 and (op.groups > 1 or x.rank == 5):
                return "BigDL dilates only 2-D convolutions without groups"
            if op.groups > 1 and x.rank == 5:
                return "BigDL has no groups in 3-D convolutions"
        case ops.ConvTranspose():
            axes = zip(op.crops, op.strides, strict=True)
            fits = all(before >= 0 and -after < step for (before, after), step in axes)
            pointwise = weights[0].shape[:2] == op.strides == (1, 1)
            if x.rank == 5 or pointwise or max(op.dilations) > 1 or not fits:
                return "BigDL's transposed convolution lacks this form, or gets it wrong"
        case ops.Pool() if spatial.pool_pads(op, x) is None:
            return "BigDL cannot pad a pool this way"
        case ops.Resize():
            repeats = op.method == "nearest" and op.factors and op.grid != "corners"
            sized = known(op.space(op.infer(x.type))) is not None
            blends = op.method == "linear" and op.grid != "half_pixel" and sized
            if x.rank == 5 or not (repeats or blends):
                return "BigDL cannot resize this way, unless --input-shape gives the sizes"
    return None


def _describe(module: Module) -> dict[str, Any]:
    return {
        "name": module.name,
        "type": module.kind,
        "inputs": [operand.name for operand in module.operands],
        "modules": [part.name for part in module.parts()],
        "tensors": [{"name": w.name, "shape": list(w.shape)} for w in module.parameters],
    }
