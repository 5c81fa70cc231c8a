"""The lowest version of a builtin that can run an operator. Old runtimes refuse higher ones."""

from kcc.backends.tflite.schema import Operator


def version(operator: Operator) -> int:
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
