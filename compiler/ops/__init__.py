"""The ops. Every Keras layer is lowered to these, and every target is written from them."""

from kcc.compiler.ir.sources import ImplicitInput, Input, Load
from kcc.compiler.ir.traits import AlongAxis, DataMovement, Elementwise, Rearrangement, Reshaping
from kcc.compiler.ops.elementwise import (
    LINEAR,
    Binary,
    Cast,
    ChannelAffine,
    PRelu,
    Unary,
    Where,
)
from kcc.compiler.ops.hashing import Hash
from kcc.compiler.ops.linear import Attention, Linear, MatMul
from kcc.compiler.ops.loop import Loop
from kcc.compiler.ops.movement import (
    Broadcast,
    Concat,
    Flatten,
    Gather,
    OneHot,
    Pad,
    Reshape,
    Size,
    SizeOf,
    Slice,
    Tile,
    Transpose,
)
from kcc.compiler.ops.normalization import BatchNorm, Normalize, Softmax
from kcc.compiler.ops.quantization import Dequantize, FakeQuantize
from kcc.compiler.ops.recurrent import Cell, ConvLstmCell, GruCell, LstmCell, Recurrent, SimpleCell
from kcc.compiler.ops.reduction import ArgReduce, CumSum, Reduce, TopK
from kcc.compiler.ops.spatial import Conv, ConvTranspose, Pads, Pool, Resize, SpatialOp
from kcc.compiler.ops.structure import (
    ActivityPenalty,
    Dropout,
    Noise,
    Opaque,
    Remedy,
    TrainingEffect,
    TrainingOnly,
)

__all__ = [
    "LINEAR",
    "ActivityPenalty",
    "AlongAxis",
    "ArgReduce",
    "Attention",
    "BatchNorm",
    "Binary",
    "Broadcast",
    "Cast",
    "Cell",
    "ChannelAffine",
    "Concat",
    "Conv",
    "ConvLstmCell",
    "ConvTranspose",
    "CumSum",
    "DataMovement",
    "Dequantize",
    "Dropout",
    "Elementwise",
    "FakeQuantize",
    "Flatten",
    "Gather",
    "GruCell",
    "Hash",
    "ImplicitInput",
    "Input",
    "Linear",
    "Load",
    "Loop",
    "LstmCell",
    "MatMul",
    "Noise",
    "Normalize",
    "OneHot",
    "Opaque",
    "PRelu",
    "Pad",
    "Pads",
    "Pool",
    "Rearrangement",
    "Recurrent",
    "Reduce",
    "Remedy",
    "Reshape",
    "Reshaping",
    "Resize",
    "SimpleCell",
    "Size",
    "SizeOf",
    "Slice",
    "Softmax",
    "SpatialOp",
    "Tile",
    "TopK",
    "TrainingEffect",
    "TrainingOnly",
    "Transpose",
    "Unary",
    "Where",
]
