"""What a TFLite file holds: tensors, operators and subgraphs, and the numbers that spell them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kcc.compiler.ir.types import Array, Shape
from kcc.compiler.ir.weights import Weight

TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int8": 9}
SAME, VALID = 0, 1


class Quantization(NamedTuple):
    """`real = scale * (stored - zero_point)`: one pair in all, or one for each index of `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    shape: Shape
    dtype: str
    """A key of TYPES."""
    producer: Operator | None = None
    weight: Weight | None = None
    quantization: Quantization | None = None
    is_variable: bool = False


@dataclass(eq=False, slots=True)
class Operator:
    """One use of a builtin. An optional input that is left out is None."""

    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, float | tuple[int, ...] | Subgraph]


@dataclass(eq=False, slots=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]

    def with_nested(self) -> list[Subgraph]:
        """Itself, and then the conditions and the bodies of its loops."""
        options = (option for each in self.operators for option in each.options.values())
        return [self, *(g for x in options if isinstance(x, Subgraph) for g in x.with_nested())]

    def tensors(self) -> list[Tensor]:
        used = (x for each in self.operators for x in (*each.inputs, *each.outputs) if x)
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))


class Builtin(NamedTuple):
    code: int
    tag: int = 0
    """Which table its options are."""
    fields: str = ""
    """That table's fields in slot order, with "-" for one that kcc leaves alone."""


# Other fields are int32.
FIELD_TYPES = {
    **dict.fromkeys(("padding", "activation", "mode", "index_type"), "Int8"),
    **dict.fromkeys(("keep_dims", "corners", "half_pixel", "approximate", "asymmetric"), "Bool"),
    **dict.fromkeys(("alpha", "beta"), "Float32"),
}

_STRIDES = "padding stride_w stride_h"
_POOL = f"{_STRIDES} window_w window_h activation"
_VOLUME = "padding stride_d stride_w stride_h activation dilation_d dilation_w dilation_h"

BUILTINS = {
    "ADD": Builtin(0, 11, "activation"),
    "ARG_MAX": Builtin(56, 40, "index_type"),
    "ARG_MIN": Builtin(79, 57, "index_type"),
    "AVERAGE_POOL_2D": Builtin(1, 5, _POOL),
    "BATCH_MATMUL": Builtin(126, 101),
    "CONCATENATION": Builtin(2, 10, "axis"),
    "CONV_2D": Builtin(3, 1, f"{_STRIDES} activation dilation_w dilation_h"),
    "CONV_3D": Builtin(132, 106, _VOLUME),
    "CONV_3D_TRANSPOSE": Builtin(141, 106, _VOLUME),
    "CUMSUM": Builtin(128, 102),
    "DEPTH_TO_SPACE": Builtin(5, 94, "block"),
    "DEPTHWISE_CONV_2D": Builtin(4, 2, f"{_STRIDES} multiplier activation dilation_w dilation_h"),
    "DIV": Builtin(42, 29, "activation"),
    "FULLY_CONNECTED": Builtin(9, 8, "activation - keep_dims asymmetric"),
    "GATHER": Builtin(36, 23, "axis"),
    "GELU": Builtin(150, 116, "approximate"),
    "LEAKY_RELU": Builtin(98, 75, "alpha"),
    "MAX_POOL_2D": Builtin(17, 5, _POOL),
    "MEAN": Builtin(40, 27, "keep_dims"),
    "MIRROR_PAD": Builtin(100, 77, "mode"),
    "MUL": Builtin(18, 21, "activation"),
    "REDUCE_MAX": Builtin(82, 27, "keep_dims"),
    "REDUCE_MIN": Builtin(89, 27, "keep_dims"),
    "REDUCE_PROD": Builtin(81, 27, "keep_dims"),
    "RESIZE_BILINEAR": Builtin(23, 15, "- - corners half_pixel"),
    "RESIZE_NEAREST_NEIGHBOR": Builtin(97, 74, "corners half_pixel"),
    "SHAPE": Builtin(77, 55, "index_type"),
    "SOFTMAX": Builtin(25, 9, "beta"),
    "SQUEEZE": Builtin(43, 30, "axes"),
    "STRIDED_SLICE": Builtin(45, 32, "begin_mask end_mask"),
    "SUB": Builtin(41, 28, "activation"),
    "SUM": Builtin(74, 27, "keep_dims"),
    "TRANSPOSE_CONV": Builtin(67, 49, f"{_STRIDES} activation"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Builtin(44, 71, "activation"),
    "WHILE": Builtin(119, 93, "condition body"),
}
_WITHOUT_OPTIONS = """
    ABS=101 BROADCAST_TO=130 CAST=53 CEIL=104 COS=108 DEQUANTIZE=6 DYNAMIC_UPDATE_SLICE=151 ELU=111
    EQUAL=71 EXP=47 EXPAND_DIMS=70 FLOOR=8 GREATER=61 GREATER_EQUAL=62 HARD_SWISH=117 LESS=58
    LESS_EQUAL=63 LOG=73 LOG_SOFTMAX=50 LOGICAL_AND=86 LOGICAL_NOT=87 LOGICAL_OR=84 LOGISTIC=14
    MAXIMUM=55 MINIMUM=57 NEG=59 NOT_EQUAL=72 PAD=34 PADV2=60 POW=78 PRELU=54 QUANTIZE=114 RELU=19
    RELU6=21 RESHAPE=22 REVERSE_V2=105 ROUND=116 RSQRT=76 SELECT_V2=123 SIN=66 SQRT=75 TANH=28
    TOPK_V2=48 TRANSPOSE=39 ZEROS_LIKE=93
"""
BUILTINS |= {
    kind: Builtin(int(code)) for kind, code in (x.split("=") for x in _WITHOUT_OPTIONS.split())
}
