"""The lowest version of a builtin that can run an operator. Old runtimes refuse higher ones."""

from kcc.backends.tflite.schema import Operator

_FIRST_WITH_INT8 = {
    **dict.fromkeys(("ELU", "EXPAND_DIMS", "HARD_SWISH", "LEAKY_RELU", "PRELU"), 1),
    **dict.fromkeys(("QUANTIZE", "RESHAPE", "SHAPE", "SQUEEZE"), 1),
    **dict.fromkeys(("BROADCAST_TO", "CONV_2D", "DEPTHWISE_CONV_2D", "REVERSE_V2"), 3),
    "FULLY_CONNECTED": 4,
}


def version(operator: Operator) -> int:
    return max(_for_options(operator), _for_int8(operator))


def _for_int8(operator: Operator) -> int:
    tensors = (x for x in (*operator.inputs, *operator.outputs) if x and x.dtype == "int8")
    scales = [x.quantization.scales for x in tensors if x.quantization]
    if not scales:
        return 1
    if operator.kind == "DEQUANTIZE" and scales[0].size > 1:
        return 5
    if operator.kind == "MUL" and scales[0] * scales[1] >= scales[2]:
        return 3
    return _FIRST_WITH_INT8.get(operator.kind, 2)


def _for_options(operator: Operator) -> int:
    x, *others = (tensor for tensor in operator.inputs if tensor)
    options = operator.options
    match operator.kind, x.dtype:
        case "CONV_2D", _ if x.shape[-1] != others[0].shape[-1]:  # in groups
            return 6
        case "DEPTHWISE_CONV_2D", _ if (options["dilation_w"], options["dilation_h"]) != (1, 1):
            return 2
        case "FULLY_CONNECTED", _ if options["keep_dims"]:
            return 5
        case "RESIZE_BILINEAR", _ if options["half_pixel"]:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR", _ if options["half_pixel"] or options["corners"]:
            return 3
        case (("TRANSPOSE" | "PAD" | "PADV2"), _) if len(x.shape) > 4:
            return 4
        case "MUL", "int64":
            return 5
        case (("ADD" | "SUB"), "int64"):
            return 4
        case ("TRANSPOSE_CONV", _) | ("DEQUANTIZE", "float16") | ("STRIDED_SLICE", "bool"):
            return 3
        case ("BROADCAST_TO", _) | ("REVERSE_V2", "bool"):
            return 2
    return 1
