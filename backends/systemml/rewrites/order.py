"""The shared rewrites that lead to what Caffe2DML has, in the order that they are tried."""

from kcc.backends.systemml.emulation import exponentials, tree_reduction
from kcc.backends.systemml.legality import may_unroll, trains_apart
from kcc.backends.systemml.net import row_shape
from kcc.backends.systemml.recurrent import is_native
from kcc.backends.systemml.rewrites import batched_conv, biases, whole_kernels
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node
from kcc.passes.decompose import (
    activations,
    arithmetic,
    conv3d,
    convolution,
    integers,
    linear,
    movement,
    pooling,
    recurrent,
    reductions,
    regularizers,
    series,
    shifted_conv,
    sigmoids,
)
from kcc.passes.driver import Rule


def _is_square(node: Node) -> bool:
    return node.op == ops.Unary("power", 2.0)


def _is_one_image(node: Node) -> bool:
    return node.result.rank <= 4 and row_shape(node.result)[0] == 1


def rewrites(training: bool) -> tuple[Rule, ...]:
    return (
        integers.wrap_by_casting,
        sigmoids.elu_as_sigmoid,
        sigmoids.softplus_as_sigmoids,
        sigmoids.softmax_as_sigmoid,
        exponentials.power_as_exp.when(lambda node: not _is_square(node)),
        activations.expand_activation,
        activations.prelu_as_relus,
        series.trigonometry_as_series,
        arithmetic.pow_as_power,
        series.pow_as_exp,
        arithmetic.expand_binary,
        arithmetic.affine_as_arithmetic,
        regularizers.batchnorm_apart_from_scale.when(trains_apart),
        regularizers.shared_dropout_as_mask,
        biases.bias_apart.when(trains_apart),
        convolution.spread_dilation,
        shifted_conv.dilation_as_taps,
        conv3d.conv_3d_as_2d,
        batched_conv.frames_as_tall_image,
        convolution.even_pads_by_zero_taps,
        convolution.even_pads_by_cropping,
        convolution.split_groups,
        convolution.crop_after_transposed.when(_is_one_image),
        whole_kernels.output_padding_as_input_padding,
        convolution.transposed_as_conv,
        pooling.mean_counting_pads,
        pooling.pool_3d_as_2d,
        pooling.pad_before_pool,
        movement.resize_as_matrices,
        linear.matmul_as_linear,
        exponentials.softmax_as_exp,
        exponentials.normalize_by_power,
        reductions.expand_softmax,
        reductions.expand_attention,
        reductions.expand_arg_reduce,
        reductions.expand_top_k,
        reductions.reduce_min_as_max,
        reductions.reduce_as_pool,
        reductions.reduce_axis_by_axis,
        tree_reduction.product_by_halves,
        reductions.cumsum_as_matrix,
        recurrent.reverse_by_flipping.when(is_native),
        recurrent.unroll.when(lambda node: may_unroll(node, training)),
        linear.as_dense_matrix,
        linear.matmul_as_sum,
    )
