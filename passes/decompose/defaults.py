"""The decompositions that every target with an op table gets, in the order that they are tried.

`legalize` keeps one only if it leads to ops that the target takes, so a rule here harms no target.
What is exact but can be far costlier than the op, such as a dense matrix for any linear op, is left
out: a target must ask for it.
"""

from collections.abc import Mapping, Sequence

from kcc.compiler import ops
from kcc.compiler.ir.op import Op
from kcc.passes.decompose import (
    activations,
    arithmetic,
    conv3d,
    convolution,
    integers,
    linear,
    movement,
    pooling,
    quantization,
    recurrent,
    reductions,
    regularizers,
    series,
    shifted_conv,
)
from kcc.passes.driver import Rule

DEFAULT_DECOMPOSITIONS: Mapping[type[Op], Sequence[Rule]] = {
    ops.Unary: (activations.expand_activation, series.trigonometry_as_series),
    ops.Binary: (
        integers.wrap_by_casting,
        arithmetic.pow_as_power,
        series.pow_as_exp,
        arithmetic.expand_binary,
    ),
    ops.PRelu: (activations.prelu_as_relus,),
    ops.ChannelAffine: (arithmetic.affine_as_arithmetic, linear.affine_as_diagonal),
    ops.BatchNorm: (arithmetic.batchnorm_as_affine,),
    ops.Normalize: (reductions.expand_normalize,),
    ops.Softmax: (reductions.softmax_on_last_axis, reductions.expand_softmax),
    ops.Attention: (reductions.expand_attention,),
    ops.Linear: (linear.restore_flatten,),
    ops.MatMul: (linear.matmul_as_linear,),
    ops.Conv: (
        convolution.spatial_1d_as_2d,
        convolution.spread_dilation,
        shifted_conv.dilation_as_taps,
        convolution.pad_before_conv,
        convolution.split_groups,
        conv3d.conv_3d_as_2d,
    ),
    ops.ConvTranspose: (
        convolution.spatial_1d_as_2d,
        convolution.spread_dilation,
        convolution.transposed_as_conv,
    ),
    ops.Pool: (
        convolution.spatial_1d_as_2d,
        pooling.mean_counting_pads,
        pooling.pad_before_pool,
        pooling.pool_3d_as_2d,
        pooling.mean_pool_as_conv,
    ),
    ops.Resize: (movement.resize_as_gather,),
    ops.Flatten: (movement.flatten_as_reshape,),
    ops.Slice: (movement.slice_as_gather,),
    ops.Pad: (movement.pad_as_gather, movement.pad_as_concat),
    ops.OneHot: (movement.one_hot_as_relu,),
    ops.Reduce: (
        reductions.reduce_min_as_max,
        reductions.reduce_axis_by_axis,
        reductions.reduce_as_slices,
    ),
    ops.CumSum: (reductions.cumsum_as_matrix,),
    ops.ArgReduce: (reductions.expand_arg_reduce,),
    ops.TopK: (reductions.top_k_in_rounds, reductions.expand_top_k),
    ops.Recurrent: (recurrent.recurrent_as_loop, recurrent.unroll),
    ops.FakeQuantize: (quantization.round_to_grid,),
    ops.Dropout: (regularizers.shared_dropout_as_mask,),
    ops.Noise: (regularizers.gaussian_dropout_as_mask,),
    ops.ActivityPenalty: (regularizers.penalty_over_whole_batch,),
}
