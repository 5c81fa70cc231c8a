"""The Barracuda target: its passes, its warnings, and how a file is written and run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kcc.backends.barracuda.emitter import BarracudaEmitter
from kcc.backends.barracuda.format import Kind
from kcc.backends.barracuda.network import Layer, file_shape
from kcc.backends.barracuda.ops import TABLE
from kcc.backends.barracuda.ops.recurrent import is_plain_lstm
from kcc.backends.barracuda.writer import write_model
from kcc.backends.output import one_file
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph, Port
from kcc.compiler.ir.types import Array
from kcc.passes.decompose.activations import fuse_activation
from kcc.passes.manager import Context, Pass

_MANY_STEPS = 100


@Pass.of("warn-of-unrolling", preserves_training=True, needs_target=True)
def _warn_of_unrolling(graph: Graph, context: Context) -> None:
    """Warns of each long LSTM that float16 will force to be unrolled."""
    for node in graph.nodes() if context.storage == "float16" else ():
        if isinstance(node.op, ops.Recurrent) and is_plain_lstm(node.op):
            steps = node.operands[0].shape[1]
            if isinstance(steps, int) and steps >= _MANY_STEPS:
                graph.warn(
                    f"--compress-f16 unrolls the {steps:,} steps of {node.name!r}, since "
                    "Barracuda's LSTM takes no float16; without it the file will run faster"
                )


class BarracudaTarget(Target):
    channels_first = False
    supports_f16 = True
    supports_state = True
    one_step_when_stateful = True
    unrolls_evenly = True

    table = TABLE
    early_passes = (_warn_of_unrolling,)
    fusions = (fuse_activation,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.options.format_version == 16 and settings.compress_f16:
            raise UsageError("--compress-f16 needs --format-version 20: version 16 has no float16")

    def emit(self, graph: Graph) -> Program:
        e = BarracudaEmitter(graph, self).run()
        model = e.finish()
        if model.half:
            _warn_of_winograd(graph, model.layers)

        def describe(port: Port, layer: Layer) -> PortInfo:
            return PortInfo.of(port, layer.name, file_shape(layer.shape), "float32")

        write, details = one_file(partial(write_model, model)), {"format_version": model.version}
        return Program(*e.ports(describe), write, e.listing(model.layers), details)

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        from kcc.backends.barracuda import simulator

        results = simulator.run_file(path, program.feeds(inputs), simulator.reject)
        return [results[port.name] for port in program.outputs]


def _warn_of_winograd(graph: Graph, layers: Sequence[Layer]) -> None:
    names = [
        layer.name
        for layer in layers
        if layer.kind in (Kind.Conv2D, Kind.DepthwiseConv2D)
        and (layer.tensors[0].shape[:2], layer.stride) == ((3, 3), (1, 1))
    ]
    if names:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        graph.warn(
            "Barracuda gets float16 3x3 convolutions wrong on GPUs where it picks its Winograd "
            f"kernels, such as Qualcomm's, and this file has {names[0]!r}{others}; for those "
            "devices leave out --compress-f16, or use a CPU worker"
        )
