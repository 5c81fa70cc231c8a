"""The numbers and the axes of Barracuda's file format."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import TypeVar

T = TypeVar("T")

# Every tensor has eight axes: sequence, direction, batch, extra, depth, height, width, channels.
N, D, H, W, C = 2, 4, 5, 6, 7
NHWC = (N, H, W, C)
MAX_RANK = 8

AXES_BY_RANK: dict[int, tuple[int, ...]] = {
    0: (),
    1: (N,),
    2: (N, C),
    3: (N, W, C),
    4: NHWC,
    5: (N, D, H, W, C),
    6: tuple(range(2, 8)),
    7: tuple(range(1, 8)),
    8: tuple(range(8)),
}
"""Where a tensor of each rank keeps its axes. Their order stays, and so does that of its bytes."""


def spread(values: Sequence[T], fill: T) -> tuple[T, ...]:
    """One value for each axis of a tensor, placed on the eight axes."""
    given = dict(zip(AXES_BY_RANK[len(values)], values, strict=True))
    return tuple(given.get(axis, fill) for axis in range(MAX_RANK))


def fits_rank(shape: Sequence[object], rank: int) -> bool:
    """Whether an 8-D shape uses only the axes of that rank."""
    return all(size == 1 or axis in AXES_BY_RANK[rank] for axis, size in enumerate(shape))


class Kind(IntEnum):
    """Layer types, under Barracuda's names."""

    Nop = 0
    Dense = 1
    MatMul = 2
    Dense3 = 3
    Conv2D = 20
    DepthwiseConv2D = 21
    Conv2DTrans = 22
    Upsample2D = 23
    MaxPool2D = 25
    AvgPool2D = 26
    GlobalMaxPool2D = 27
    GlobalAvgPool2D = 28
    Border2D = 29
    Conv3D = 30
    Upsample3D = 33
    Border3D = 39
    Activation = 50
    ScaleBias = 51
    Normalization = 52
    LRN = 53
    Dropout = 60
    OneHot = 67
    Add = 100
    Sub = 101
    Mul = 102
    Div = 103
    Pow = 104
    Min = 110
    Max = 111
    Mean = 112
    ReduceMax = 124
    ReduceMean = 125
    ReduceMin = 126
    ReduceProd = 127
    ReduceSum = 128
    Greater = 140
    GreaterEqual = 141
    Less = 142
    LessEqual = 143
    Equal = 144
    LogicalOr = 145
    LogicalAnd = 146
    LogicalNot = 147
    LogicalXor = 148
    Where = 149
    Sign = 150
    Pad2DReflect = 160
    Pad2DSymmetric = 161
    Pad2DEdge = 162
    ArgMax = 163
    ArgMin = 164
    ConstantOfShape = 199
    Flatten = 200
    Reshape = 201
    Transpose = 202
    Gather = 205
    DepthToSpace = 206
    SpaceToDepth = 207
    Expand = 208
    Resample2D = 209
    Concat = 210
    StridedSlice = 211
    Tile = 212
    Shape = 213
    LSTM = 215
    Load = 255


class Activation(IntEnum):
    """Activation functions, under Barracuda's names; its "None" is `Linear`."""

    Linear = 0
    Relu = 1
    Softmax = 2
    Tanh = 3
    Sigmoid = 4
    Elu = 5
    Relu6 = 6
    LeakyRelu = 7
    Selu = 8
    Swish = 9
    LogSoftmax = 10
    Softplus = 11
    PRelu = 13
    HardSigmoid = 21
    Abs = 100
    Neg = 101
    Ceil = 102
    Clip = 103
    Floor = 104
    Round = 105
    Reciprocal = 110
    Sqrt = 111
    Pow = 112
    Exp = 113
    Log = 114
    Acos = 200
    Acosh = 201
    Asin = 202
    Asinh = 203
    Atan = 204
    Atanh = 205
    Cos = 206
    Cosh = 207
    Sin = 208
    Sinh = 209
    Tan = 210
    Erf = 211


FUSABLE = frozenset(
    activation
    for activation in Activation
    if activation in (0, 1, 3, 4, 6, 9, 11, 101, 111, 113, 114) or activation >= Activation.Acos
)
"""What Dense, the convolutions and Normalization can apply themselves."""

NHWC_AXIS_IN_VERSION_16 = frozenset(
    kind for kind in Kind if kind.name.startswith(("Reduce", "Gather", "Concat"))
)
"""Layers whose axis version 16 counts from 0 to 3."""


def transposed_gpu_fault(window: Sequence[int], strides: Sequence[int], half: bool) -> str | None:
    """Why the GPU backend gets this Conv2DTrans wrong, if it does. It has two ways to run one."""
    if math.prod(strides) <= 4:
        return "the GPU reads this float16 transposed kernel as float32" if half else None
    height, width = (1, *window)[-2:]
    swapped = 1 < height != width and max(window) <= 5
    return "the GPU swaps the height and width of this transposed kernel" if swapped else None
