"""The ONNX target: its properties, and how its files are planned and run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kcc.backends.common.protobuf import MAX_MESSAGE_BYTES
from kcc.backends.common.shapes import with_batch
from kcc.backends.onnx.emitter import Tensor
from kcc.backends.onnx.ops import TABLE, int8
from kcc.backends.onnx.options import OnnxOptions
from kcc.backends.onnx.rewrites import scale_after_transposing
from kcc.backends.onnx.runtime import check_file, run_file
from kcc.backends.onnx.writer import Model
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array


class OnnxTarget(Target):
    table = TABLE
    channels_first = True
    supports_f16 = True
    supports_int8 = True
    supports_state = True
    shares_weights = True
    fusions = (scale_after_transposing,)
    single_file_limit = MAX_MESSAGE_BYTES
    """A model of more bytes than this gets external data."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options: OnnxOptions = settings.options
        is_int8 = settings.quantization and settings.quantization.activations
        if is_int8 and self.options.opset < int8.FIRST_OPSET:
            raise UsageError(f"--quantize int8 needs --opset {int8.FIRST_OPSET} or later")
        self.ports_follow_layout = self.options.channels_first_ports

    def has_int8_kernel(self, node: Node) -> bool:
        return int8.has_kernel(node)

    def emit(self, graph: Graph) -> Program:
        e = int8.QdqEmitter(graph, self).run()
        model = Model(e)
        external = self.options.external_data or model.byte_size() > self.single_file_limit

        def describe(port: Port, tensor: Tensor) -> PortInfo:
            shape = with_batch(port.value.shape, self.settings.batch_size)
            return PortInfo.of(port, tensor.name, shape).on_grid(tensor.grid)

        return Program(
            *e.ports(describe),
            lambda destination: model.write(destination, external),
            model.layers,
            {"opset": e.opset, "external_data": external},
        )

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        check_file(path, self.options.opset)
        return run_file(path, program.feeds(inputs), [port.name for port in program.outputs])
