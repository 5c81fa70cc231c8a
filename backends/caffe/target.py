"""Puts a Caffe folder together."""

from __future__ import annotations

from collections import Counter

from kcc.backends.caffe.folder import Folder
from kcc.backends.caffe.legality import why_illegal
from kcc.backends.caffe.movement import reshape
from kcc.backends.caffe.net import Blob, Net, live_layers
from kcc.backends.common.fixed_sizes import refuse_open_inputs
from kcc.backends.common.training.options import DEFAULT_BATCH_SIZE, training_options
from kcc.backends.settings import Settings
from kcc.backends.target import Program, Target
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.decompose import (
    activations,
    arithmetic,
    convolution,
    integers,
    linear,
    movement,
    pooling,
    recurrent,
    reductions,
    series,
)


def _is_transposed(node: Node) -> bool:
    return isinstance(node.op, ops.ConvTranspose)


class Caffe(Target):
    channels_first = True
    ports_follow_layout = True
    supports_training = True
    supports_state = True
    rewrites = (
        integers.wrap_by_casting,
        activations.expand_activation,
        arithmetic.pow_as_power,
        series.pow_as_exp,
        series.trigonometry_as_series,
        arithmetic.affine_as_arithmetic,
        convolution.spread_dilation.when(_is_transposed),
        convolution.spatial_1d_as_2d.when(_is_transposed),
        convolution.even_pads_by_zero_taps,
        convolution.even_pads_by_cropping,
        pooling.mean_counting_pads,
        pooling.pad_before_pool,
        movement.resize_as_matrices,
        movement.resize_as_gather,
        linear.matmul_as_linear,
        linear.matmul_as_sum,
        reductions.expand_normalize,
        reductions.expand_attention,
        reductions.expand_top_k,
        reductions.cumsum_as_matrix,
        recurrent.unroll,
    )
    cleanups = (convolution.pad_into_conv,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options = training_options(settings)

    def prepare(self, graph: Graph) -> None:
        refuse_open_inputs(graph, self.name)

    def why_illegal(self, node: Node) -> str | None:
        return why_illegal(node, self.settings.train)

    def emit(self, graph: Graph) -> Program:
        train = self.settings.train
        net = Net(graph, self.settings.batch_size or (DEFAULT_BATCH_SIZE if train else 1), train)
        outputs = _write_graph(net)
        if not train:
            return Folder(net, outputs, {}, {}).program()
        from kcc.backends.caffe.training import add_training

        return Folder(net, outputs, *add_training(net, self.options)).program()


def _write_graph(net: Net) -> list[Blob]:
    """Returns the outputs, each the one top of a layer of its own and read by nothing."""
    for port in net.graph.inputs:
        net.stem = port.name
        blob = net.add("Input", [], port.value.shape, shape={"dim": net.declared(port.value.shape)})
        net.blobs[port.value] = blob
        net.inputs.append(blob)
    for node in net.graph.nodes():
        if not isinstance(node.op, ops.Input | ops.Load):
            net.write(node)
    outputs = []
    for port in net.graph.outputs:
        net.stem, value = port.name, port.value
        if value.is_constant:
            net.blobs[value] = reshape(net, value.weight, value.shape)
        outputs.append(net.blobs[value])
    taken = {bottom for layer in live_layers(net.layers, outputs) for bottom in layer.bottoms}
    taken |= {blob for blob, count in Counter(outputs).items() if count > 1}
    for index, (port, blob) in enumerate(zip(net.graph.outputs, outputs, strict=True)):
        if blob in taken or blob.layer.training_only or blob.layer.type in ("Input", "Slice"):
            net.stem = port.name
            outputs[index] = net.power(blob)
    return outputs
