"""What each opset, and ONNX Runtime, cannot do."""

from __future__ import annotations

from kcc.backends.onnx import OnnxOptions
from kcc.backends.onnx.emitter import writes
from kcc.backends.onnx.recurrent import native_kind, unportable_feature
from kcc.backends.onnx.spatial import needs_computed_pads, resize_grid, resize_scales
from kcc.compiler import limits, ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import DType, known, static

_FUNCTION_OPSETS = {"thresholded_relu": 10, "round": 11, "hard_swish": 14, "mish": 18, "gelu": 20}


def why_illegal(node: Node, options: OnnxOptions) -> str | None:
    op = node.op
    if isinstance(op, ops.Recurrent):
        return _why_not_recurrent(op, node.operands[0], options)
    if options.unroll and (fault := _fault_elsewhere(node)):
        return fault
    if lack := _never_has(node):
        return f"it has no {lack}"
    opset, feature = _first_opset(node)
    return f"{feature} needs --opset {opset} or later" if options.opset < opset else None


def _why_not_recurrent(op: ops.Recurrent, x: Value, options: OnnxOptions) -> str | None:
    kind = native_kind(op, options.opset)
    if not options.unroll:
        return None if kind else "it has no op for this cell"
    can_unroll = isinstance(x.shape[1], int) and x.shape[1] <= limits.MAX_UNROLLED_STEPS
    if kind != "LSTM" or (can_unroll and unportable_feature(op)):
        return "--unroll allows it no loop"
    return None


def _fault_elsewhere(node: Node) -> str | None:
    """What ONNX Runtime runs, but another runtime refuses or gets wrong."""
    match op := node.op:
        case ops.ConvTranspose() if max(op.dilations) > 1:
            return "Sentis can ignore the dilation of a transposed convolution"
        case ops.ConvTranspose() if any(max(a, 0) != max(z, 0) for a, z in op.crops):
            return "OpenCV crops both ends of a transposed convolution alike"
        case ops.Conv(pads=((before, after),)) | ops.Pool(pads=((before, after),)):
            return "OpenCV pads both ends of a sequence alike" if before != after else None
        case ops.Slice() if op.step < 0 and isinstance(node.operands[0].shape[op.axis], int):
            return "OpenCV cannot slice backwards"
    return None


def _never_has(node: Node) -> str | None:
    op = node.op
    if not writes.covers(op):
        return type(op).__name__
    match op:
        case ops.Unary(fn="swish"):  # ONNX Runtime has Swish in opset 24 alone
            return "swish"
        case ops.Attention() if len(node.operands) > 3 or op.scale <= 0:
            return "attention with a bias that broadcasts, or with this scale"
        case ops.ConvTranspose():
            if any(a < 0 or -z >= s for (a, z), s in zip(op.crops, op.strides, strict=True)):
                return "transposed convolution that adds this many cells"
        case ops.Pool() if not isinstance(op.pads, str):
            if any(max(pair) >= size for pair, size in zip(op.pads, op.window, strict=True)):
                return "pool with padding as large as its window"
            if op.fn == "mean" and op.count_pads and any(map(any, op.pads)):
                return "mean that counts its padding in Sentis too"
        case ops.Pool(fn="mean", count_pads=False) if needs_computed_pads(op, op.window):
            return "mean that leaves this padding out"
        case ops.Softmax() if op.axis != node.result.rank - 1:  # runtimes transpose it there anyway
            return "softmax along an inner axis"
        case ops.Resize(method="nearest") if known(op.space(node.operands[0].type)):
            if op.grid == "corners" or resize_scales(op, node.operands[0]) is None:
                return "Resize that is sure to round to the same cells as Keras"
    return None


def _first_opset(node: Node) -> tuple[int, str]:
    """The first opset that can express a node, and what about it needs that one."""
    op, operands = node.op, node.operands
    match op:
        case ops.Unary():
            return _FUNCTION_OPSETS.get(op.fn, 0), op.fn
        case ops.Conv() if needs_computed_pads(op, static(operands[1].shape)[:-2]):
            return 12, "this 'same' padding of an unknown size"
        case ops.Pool() if needs_computed_pads(op, op.window):
            return 12, "this 'same' padding of an unknown size"
        case ops.Attention():
            return 23, "attention"
        case ops.CumSum():
            return 11, "a running sum"
        case ops.Slice() if op.step != 1:
            return 10, "reversing or striding along an unknown size"
        case ops.Pad() if operands[0].type.dtype in (DType.INT32, DType.INT64):
            return 11, "padding integers"
        case ops.Pad(mode="symmetric") if max(map(max, op.pads)) > 1:
            return 10, "symmetric padding"
        case ops.Resize():
            scales = resize_scales(op, operands[0])
            if not scales or min(scales) < 1 or resize_grid(op, operands[0]) != "asymmetric":
                return 11, "this resizing"
    return 0, ""
