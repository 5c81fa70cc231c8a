"""The shared rewrites that a target of one's own may list."""

from kcc.passes.decompose.activations import expand_activation, fuse_activation, prelu_as_relus
from kcc.passes.decompose.arithmetic import (
    affine_as_arithmetic,
    batchnorm_as_affine,
    expand_binary,
)
from kcc.passes.decompose.convolution import (
    pad_before_conv,
    pad_into_conv,
    spatial_1d_as_2d,
    split_groups,
    spread_dilation,
    transposed_as_conv,
)
from kcc.passes.decompose.linear import affine_as_diagonal, as_dense_matrix, restore_flatten
from kcc.passes.decompose.movement import flatten_as_reshape, resize_as_gather
from kcc.passes.decompose.recurrent import unroll
from kcc.passes.decompose.reductions import expand_attention, expand_normalize, expand_softmax

__all__ = [
    "affine_as_arithmetic",
    "affine_as_diagonal",
    "as_dense_matrix",
    "batchnorm_as_affine",
    "expand_activation",
    "expand_attention",
    "expand_binary",
    "expand_normalize",
    "expand_softmax",
    "flatten_as_reshape",
    "fuse_activation",
    "pad_before_conv",
    "pad_into_conv",
    "prelu_as_relus",
    "resize_as_gather",
    "restore_flatten",
    "spatial_1d_as_2d",
    "split_groups",
    "spread_dilation",
    "transposed_as_conv",
    "unroll",
]
