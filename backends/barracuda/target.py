"""The Barracuda target: which shared rewrites get a graph to what the runtime takes."""

from collections.abc import Sequence
from pathlib import Path

from kcc.backends.barracuda import legality
from kcc.backends.barracuda.format import Kind, transposed_gpu_fault
from kcc.backends.barracuda.network import Layer, file_shape
from kcc.backends.barracuda.planner import plan
from kcc.backends.barracuda.rewrites import dynamic_sizes, measured_sizes
from kcc.backends.barracuda.subpixel import transposed_as_subpixel_conv
from kcc.backends.barracuda.writer import describe, write_model
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    integers,
    movement,
    pooling,
    recurrent,
    reductions,
)

_MAX_SPLIT_GROUPS = 32
_MANY_STEPS = 100


def _has_many_groups(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups > _MAX_SPLIT_GROUPS


def _is_planar(node: Node) -> bool:
    return node.result.rank < 5


class BarracudaTarget(Target):
    channels_first = False
    supports_f16 = True
    supports_state = True
    one_step_when_stateful = True

    rewrites = (
        activations.expand_activation,
        activations.prelu_as_relus,
        arithmetic.batchnorm_as_affine,
        arithmetic.affine_as_arithmetic,
        integers.wrap_by_casting,
        dynamic_sizes.same_pads_for_any_size,
        measured_sizes.same_pads_by_choice,
        convolution.spread_dilation,
        convolution.depthwise_without_multiplier.when(_is_planar),
        convolution.groups_as_block_diagonal.when(legality.has_odd_groups).when(_has_many_groups),
        convolution.split_groups.when(legality.has_odd_groups),
        convolution.pad_before_conv,
        transposed_as_subpixel_conv,
        convolution.transposed_as_conv,
        pooling.pool_3d_as_2d,
        pooling.pad_before_pool,
        pooling.mean_counting_pads,
        dynamic_sizes.linear_upsampling_as_pool,
        movement.resize_as_gather,
        measured_sizes.resize_for_any_size,
        movement.pad_as_gather,
        movement.one_hot_as_relu,
        reductions.expand_normalize,
        reductions.expand_attention,
        reductions.cumsum_as_matrix,
        measured_sizes.cumsum_for_any_size,
        reductions.top_k_in_rounds,
        reductions.expand_top_k,
        recurrent.unroll,
    )
    cleanups = (activations.fuse_activation,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._version: int = settings.options.format_version
        if self._version == 16 and settings.compress_f16:
            raise UsageError("--compress-f16 needs --format-version 20: version 16 has no float16")

    def prepare(self, graph: Graph) -> None:
        if self.settings.compress_f16:
            _warn_of_long_unrolling(graph)

    def why_illegal(self, node: Node) -> str | None:
        reason = legality.why_illegal(node)
        if reason is None and isinstance(node.op, ops.Recurrent):
            return self._why_not_native_lstm(node)
        if reason is None and isinstance(node.op, ops.ConvTranspose):
            window = node.operands[1].weight.shape[:-2]
            return transposed_gpu_fault(window, node.op.strides, self.settings.compress_f16)
        return reason

    def _why_not_native_lstm(self, node: Node) -> str | None:
        if self.settings.compress_f16:
            return "its LSTM takes no float16 weights"
        if self.settings.stateful:
            return "its LSTM overwrites memories"
        if node.graph.is_used(node.results[2]):
            return "its LSTM does not give the last cell state"
        return None

    def _is_half(self, graph: Graph) -> bool:
        """Whether the file is float16, which it need not be if no weight was narrowed."""
        loads = (node.op for node in graph.nodes() if isinstance(node.op, ops.Load))
        narrowed = any(weight.dtype == "float16" for load in loads for weight in load.weights)
        return self.settings.compress_f16 and narrowed

    def emit(self, graph: Graph) -> Program:
        model, inputs, outputs = plan(graph, self._version, self._is_half(graph))
        if model.half:
            _warn_of_winograd(graph, model.layers)

        def write(destination: Destination) -> None:
            with destination.open() as file:
                write_model(model, file)

        return Program(
            _ports(graph.inputs, inputs),
            _ports(graph.outputs, outputs),
            write,
            describe(model.layers),
            {"format_version": self._version},
        )

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array]:
        from kcc.backends.barracuda import simulator

        feeds = {port.name: x for port, x in zip(program.inputs, inputs, strict=True)}
        results = simulator.run_file(path, feeds, simulator.reject)
        return [results[port.name] for port in program.outputs]


def _warn_of_long_unrolling(graph: Graph) -> None:
    for node in graph.nodes():
        if isinstance(node.op, ops.Recurrent) and legality.why_illegal(node) is None:
            steps = node.operands[0].shape[1]
            if isinstance(steps, int) and steps >= _MANY_STEPS:
                graph.warn(
                    f"--compress-f16 unrolls the {steps:,} steps of {node.name!r}, since "
                    "Barracuda's LSTM takes no float16; without it the file will run faster"
                )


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


def _ports(ports: Sequence[Port], layers: Sequence[Layer]) -> list[PortInfo]:
    return [
        PortInfo.of(port, layer.name, file_shape(layer.shape), "float32")
        for port, layer in zip(ports, layers, strict=True)
    ]
