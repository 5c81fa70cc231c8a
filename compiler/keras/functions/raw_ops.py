"""The ops of TensorFlow's graph, as a TensorFlowOpLayer or a SavedModel holds them.

Attributes are keywords. Those with the same parameters as a Python function are defined beside it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.keras.builders.integers import bucket_of
from kcc.compiler.keras.functions import (
    activations,
    arithmetic,
    constants,
    formulas,
    gathers,
    indexing,
    matrices,
    movement,
    networks,
    reductions,
)
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.products import matmul
from kcc.compiler.keras.functions.table import FUNCTIONS, define
from kcc.compiler.keras.functions.values import integer, integers

_IRREGULAR = {"negative": "Neg", "log1p": "Log1p"}
_UNARY = {_IRREGULAR.get(name, name.title().replace("_", "")): name for name in arithmetic.UNARY}
_UNARY |= {"Rint": "round", "Inv": "reciprocal"}
_BINARY = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "sub",
    "Mul": "mul",
    "RealDiv": "div",
    "Pow": "pow",
    "FloorDiv": "floor_div",
    "FloorMod": "mod",
    "DivNoNan": "divide_no_nan",
    "Maximum": "max",
    "Minimum": "min",
    "SquaredDifference": "squared_difference",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "Equal": "equal",
    "GreaterEqual": "greater_equal",
    "NotEqual": "not_equal",
    "LogicalAnd": "and",
    "LogicalOr": "or",
}


# Importing a module defines the functions that `_like` copies.
_SOURCES = (constants, formulas, gathers, matrices, networks)


def _like(op: str, signature: str, path: str) -> None:
    define(f"raw.{op}", signature, FUNCTIONS[path].implementation, FUNCTIONS[path].folds)


def _split(c: Context, x: Any, widths: Any, axis: Any) -> list[Any]:
    """tf.keras's GRU asks for the rest too, of which there may be nothing."""
    *parts, last = integers(widths)
    if last == -1 and sum(parts) == c.tensor(x).shape[integer(axis)]:
        return [*movement.split_sizes(c, x, parts, axis), np.zeros(0, np.float32)]
    return movement.split_sizes(c, x, widths, axis)


for _op, _name in _UNARY.items():
    define(f"raw.{_op}", "x", arithmetic.UNARY[_name])
for _op, _fn in _BINARY.items():
    define(f"raw.{_op}", "x y * ~incompatible_shape_error", partial(arithmetic.binary, _fn))
for _name in ("relu", "relu6", "elu", "selu", "sigmoid", "softplus", "softsign"):
    define(f"raw.{_name.title()}", "x", activations.PLAIN[_name])
for _name in ("sum", "mean", "max", "min", "prod", "any", "all"):
    define(f"raw.{_name.title()}", "x axis * keep_dims=False", reductions.REDUCTIONS[_name])
for _name in ("max", "min"):
    _like(f"Arg{_name.title()}", "x axis * output_type=None", f"tf.arg{_name}")

_like("LeakyRelu", "x * alpha=0.2", "tf.nn.leaky_relu")
_like("Softmax", "x * axis=-1", "tf.nn.softmax")
_like("LogSoftmax", "x * axis=-1", "tf.nn.log_softmax")
_like("Identity", "x", "tf.identity")
_like("StopGradient", "x", "tf.stop_gradient")
_like("Einsum", "equation *inputs", "tf.einsum")
define("raw.Cast", "x * DstT ~SrcT ~Truncate", arithmetic.cast)
define("raw.AddN", "*inputs", lambda c, *items: arithmetic.add_all(c, items))
define("raw.Select", "condition x y", arithmetic.select_rows)
define("raw.SelectV2", "condition x y", arithmetic.where)
define("raw.ClipByValue", "x low high", arithmetic.clip)
_like("Cumprod", "x axis * exclusive=False reverse=False", "tf.cumprod")
define("raw.Cumsum", "x axis * exclusive=False reverse=False", reductions.cumsum)
define("raw.TopKV2", "x k * !sorted=True", reductions.top_k)
define("raw.MatMul", "a b * transpose_a=False transpose_b=False", matmul)
define("raw.BatchMatMul raw.BatchMatMulV2", "x y * adj_x=False adj_y=False", matmul)
define("raw.BatchMatMulV3", "x y * adj_x=False adj_y=False !Tout='float32'", matmul)
define("raw.Reshape", "x shape", movement.reshape)
define("raw.ExpandDims", "x axis", movement.expand_dims)
define("raw.Squeeze", "x * squeeze_dims=None", movement.squeeze)
define("raw.Transpose", "x perm", movement.transpose)
define("raw.ConcatV2", "*inputs", lambda c, *items: movement.concat(c, items[:-1], items[-1]))
define("raw.Pack", "*values axis=0", lambda c, *items: movement.stack(c, items[:-1], items[-1]))
define("raw.Unpack", "x * num axis=0", movement.unstack)
define("raw.Split", "axis x * num_split", lambda c, axis, x, n: movement.split_at(c, x, n, axis))
define("raw.SplitV", "x sizes axis * ~num_split", _split)
define("raw.Tile", "x multiples", movement.tile)
define("raw.BroadcastTo", "x shape", movement.broadcast_to)
define("raw.ReverseV2", "x axis", movement.flip)
_like("Roll", "x shift axis", "tf.roll")
define("raw.Pad raw.MirrorPad", "x paddings * mode='CONSTANT'", movement.pad)
define("raw.PadV2", "x paddings value", lambda c, x, pads, v: movement.pad(c, x, pads, fill=v))
define("raw.Slice", "x begin size", indexing.slice_by_size)
_like("GatherV2", "x indices axis * batch_dims=0", "tf.gather")
_like("Gather", "x indices * axis=None batch_dims=0 ~validate_indices", "tf.gather")
_like("ResourceGather", "x indices * axis=None batch_dims=0 ~validate_indices ~dtype", "tf.gather")
_like("GatherNd", "x indices * batch_dims=0 !bad_indices_policy=''", "tf.gather_nd")
define("raw.OneHot", "x depth on off * axis=-1", indexing.one_hot)
_like("UnsortedSegmentSum", "x ids count", "tf.unsorted_segment_sum")
_like("MatrixBandPart", "x lower upper", "tf.linalg.band_part")
_like("MatrixDiag", "x", "tf.linalg.diag")
_like("MatrixDiagV3", "x !k=0 !rows=-1 !columns=-1 !padding=0 * ~align", "tf.linalg.diag")
_like("MatrixDiagPartV3", "x !k=0 ~padding * ~align", "tf.linalg.diag_part")
_like("MatrixSetDiagV3", "x diagonal !k=0 * ~align", "tf.linalg.set_diag")
_like("LRN", "x * depth_radius=5 bias=1 alpha=1 beta=0.5", "tf.nn.lrn")
_like("LinSpace", "start stop count", "tf.linspace")
_like("Rank", "x", "tf.rank")
_like("VariableShape", "x * ~out_type", "tf.shape")
for _op, _name in (("IsNan", "is_nan"), ("IsInf", "is_inf")):
    _like(_op, "x", f"tf.{_name}")
for _op, _name in (("Atan2", "atan2"), ("Xlogy", "xlogy"), ("MulNoNan", "multiply_no_nan")):
    _like(_op, "x y", f"tf.{_name}")
_like("Cross", "x y", "tf.linalg.cross")
define("raw.Bucketize", "x * boundaries", lambda c, x, at: bucket_of(c.b, c.real(x), c.array(at)))
