"""The ONNX target: what it takes, the rewrites that get a graph there, and how it is run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kcc.backends.common.protobuf import MAX_MESSAGE_BYTES
from kcc.backends.onnx import (  # noqa: F401 (`linear` and `scan` register their writers)
    OnnxOptions,
    legality,
    linear,
    scan,
)
from kcc.backends.onnx.emitter import Emitter, Tensor
from kcc.backends.onnx.model import Model, newest_opset
from kcc.backends.onnx.tuning import scale_after_transposing
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array
from kcc.passes.decompose import activations, convolution, movement, pooling, recurrent, reductions
from kcc.passes.decompose.recurrent import recurrent_as_loop

_REWRITES = (
    activations.expand_activation,
    convolution.crop_after_transposed,
    convolution.spread_dilation.when(lambda node: isinstance(node.op, ops.ConvTranspose)),
    convolution.pad_before_conv,
    movement.slice_as_gather,
    movement.pad_as_gather,
    movement.pad_as_concat,
    movement.resize_as_gather,
    pooling.mean_counting_pads,
    pooling.pad_before_pool,
    reductions.softmax_on_last_axis,
    reductions.expand_attention,
    reductions.cumsum_as_matrix,
    recurrent.unroll,
)


class OnnxTarget(Target):
    channels_first = True
    supports_f16 = True
    supports_state = True
    shares_weights = True
    cleanups = (scale_after_transposing,)
    single_file_limit = MAX_MESSAGE_BYTES
    """A model of more bytes than this gets external data."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options: OnnxOptions = settings.options
        if self.options.opset > newest_opset():
            raise UsageError(
                f"the installed onnx package knows opsets up to {newest_opset()}; "
                "upgrade it, or choose a lower --opset"
            )
        self.ports_follow_layout = self.options.channels_first_ports
        self.rewrites = _REWRITES if self.options.unroll else (*_REWRITES, recurrent_as_loop)

    def why_illegal(self, node: Node) -> str | None:
        return legality.why_illegal(node, self.options)

    def emit(self, graph: Graph) -> Program:
        opset = self.options.opset
        body = Emitter(graph, opset, self.options.unroll).body()
        model = Model(body, graph.info.name, opset, self.settings.batch_size)
        model.check()
        external = self.options.external_data or model.byte_size() > self.single_file_limit

        def describe(port: Port, tensor: Tensor) -> PortInfo:
            sizes = map(model.size, port.value.shape)
            shape = [size if isinstance(size, int) else -1 for size in sizes]
            return PortInfo.of(port, model.names[tensor], shape)

        return Program(
            [describe(port, t) for port, (t, _) in zip(graph.inputs, body.inputs, strict=True)],
            [describe(port, t) for port, (t, _) in zip(graph.outputs, body.outputs, strict=True)],
            lambda destination: model.write(destination, external),
            model.layers,
            {"opset": opset, "external_data": external},
        )

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        try:
            import onnxruntime
        except ImportError as error:
            raise UsageError(
                "running an ONNX file needs ONNX Runtime: install onnxruntime, "
                "or kcc with its 'verify' extra"
            ) from error
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # it would print to stderr
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        feeds = {p.name: x.astype(p.dtype) for p, x in zip(program.inputs, inputs, strict=True)}
        return list(session.run([port.name for port in program.outputs], feeds))
